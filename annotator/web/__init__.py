"""The web server: a Gradio page that hosts the canvas editor, and the HTTP API that it calls."""
