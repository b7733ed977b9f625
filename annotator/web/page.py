"""The Gradio page: the editor's markup, and the export form."""

from pathlib import Path

import gradio as gr
from fastapi import FastAPI

from annotator.storage.formats import TITLES
from annotator.web.security import ServerAddress

STATIC_DIRECTORY = Path(__file__).with_name("static")

_STYLESHEET_NAMES = ("theme", "editor", "home", "dialogs", "datasets")
_START_SCRIPT = "import(new URL('editor/main.js', document.baseURI)).then((main) => main.start());"
_EXPORT_SCRIPT = """async (...values) => {
    const form = await import(new URL('editor/export.js', document.baseURI));
    form.runExport(...values);
}"""


def mount_page(app: FastAPI, address: ServerAddress) -> None:
    """Mount the page at the root of `app`. Routes that are added later are unreachable."""
    with gr.Blocks(title="ClickTrack Annotator", analytics_enabled=False, fill_width=True) as page:
        gr.HTML(
            html_template=_read_markup("editor"), js_on_load=_START_SCRIPT, apply_default_css=False
        )
        _add_markup("import")
        with gr.Column(elem_id="export-form"):
            _add_export_form()
    gr.mount_gradio_app(
        app,
        page,
        path="/",
        root_path=address.origin + address.prefix or None,
        footer_links=[],
        run_history=False,
        ssr_mode=False,
        enable_monitoring=False,
        mcp_server=False,
        pwa=False,
        favicon_path=str(STATIC_DIRECTORY / "icon.svg"),
        css_paths=[STATIC_DIRECTORY / f"{name}.css" for name in _STYLESHEET_NAMES],
        theme=gr.themes.Base(
            primary_hue="blue",
            neutral_hue="zinc",
            font=[gr.themes.LocalFont("IBM Plex Sans", (400, 700)), "system-ui", "sans-serif"],
            font_mono=["ui-monospace", "monospace"],
        ),
    )


def _add_export_form() -> None:
    """Add the export form. export.js fills in the videos and categories, which change over time."""
    _add_markup("export-title")
    formats = [(title, name) for name, title in TITLES.items()]
    format_radio = gr.Radio(formats, value="coco", label="Format", elem_id="export-format")
    _add_markup("export-lists")
    with gr.Row(elem_id="export-flags"):
        checkboxes = [
            gr.Checkbox(value=True, label="With pictures"),
            gr.Checkbox(label="Accepted work only", elem_classes="ct-filter"),
            gr.Checkbox(label="Complete ranges only", elem_classes="ct-filter"),
            gr.Checkbox(label="Polygons instead of RLE", elem_id="export-polygons"),
        ]
    with gr.Row(elem_id="export-fields", elem_classes="ct-filter"):
        fields = [
            gr.Number(1, label="Frame step", minimum=1, precision=0, scale=0, min_width=90),
            gr.Textbox(label="Train, validation, test", placeholder="Such as 80,10,10", scale=0),
            gr.Textbox(
                label="Videos that stay together, a group a line",
                placeholder="Such as monday=cam1-*.mp4",
                max_lines=3,
            ),
        ]
    with gr.Row(elem_id="export-foot"):
        _add_markup("export-status")
        button = gr.Button("Export and download", variant="primary", scale=0, elem_id="export-run")
    # The values are passed to `runExport` by position, in this order.
    button.click(None, [format_radio, *checkboxes, *fields], js=_EXPORT_SCRIPT)


def _add_markup(name: str) -> None:
    gr.HTML(
        html_template=_read_markup(name), js_on_load=None, apply_default_css=False, padding=False
    )


def _read_markup(name: str) -> str:
    return (STATIC_DIRECTORY / f"{name}.html").read_text(encoding="utf-8")
