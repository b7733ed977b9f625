"""Parsing of delimited text files of boxes and flags."""

import re

import pytest

from annotator.storage.errors import AnnotatorError
from annotator.storage.formats.common.parsers import read_boxes, read_levels


@pytest.fixture
def write_labels(tmp_path):
    def write_labels(text, encoding="utf-8"):
        (tmp_path / "labels.txt").write_bytes(text.encode(encoding))
        return tmp_path / "labels.txt"

    return write_labels


@pytest.mark.parametrize(
    "text",
    [
        "1,2,30,40\n5.5,6,7,8\n",
        "1\t2\t30\t40\r\n5.5\t6\t7\t8",
        "  1  2 30 40\r5.5 6   7  8 \r",
        "\ufeff1;2;30;40;;\n;;;;;\n5.5;6;7;8;;\n",
        "\n1, 2, 30, 40\n\n5.5e0, 6, 7, 8\n\n",
        '"X","Y","Width","Height"\n"1","2","30","40"\n"5.5","6","7","8"\n',
        "# left top w h\n1,2,30,40\n5.5,6,7,8\n",
    ],
)
def test_read_boxes_accepts_common_dialects(write_labels, text):
    assert read_boxes(write_labels(text)) == [(1, 2, 31, 42), (5.5, 6, 12.5, 14)]


def test_read_boxes_treats_nan_and_empty_box_as_absent(write_labels):
    assert read_boxes(write_labels("0,0,0,0\nNaN,NaN,NaN,NaN\n5,5,0,9")) == [None] * 3


@pytest.mark.parametrize(
    "line",
    [
        "x1,y1,x2,y2",
        "y,x,h,w",
        "x min,y min,x max,y max",
        "1,2,3",
        "0,1,2,3,4",
        "1,,3,4",
        "1,5;2;3;4",
        "1,2,inf,4",
        "nan,2,3,4",
        "1,2,3,4px",
    ],
)
def test_read_boxes_reports_ambiguous_line_with_location(write_labels, line):
    path = write_labels(f"\n{line}\n1,2,3,4\n")
    with pytest.raises(AnnotatorError, match=f"{re.escape(str(path))}, line 2: .*'{line}'"):
        read_boxes(path)


def test_read_boxes_reports_missing_empty_or_undecodable_file(write_labels, tmp_path):
    with pytest.raises(AnnotatorError, match=r"labels\.txt holds no boxes"):
        read_boxes(write_labels("x,y,w,h\n"))
    with pytest.raises(AnnotatorError, match=r"labels\.txt is not UTF-8"):
        read_boxes(write_labels("1,2,3,4", "utf-16"))
    with pytest.raises(AnnotatorError, match=r"Cannot read .*gone\.txt"):
        read_boxes(tmp_path / "gone.txt")


@pytest.mark.parametrize("text", ["0,1,8\n", "0\r\n1\r\n8\r\n", "0.0 1.000e+00 8E0"])
def test_read_levels_accepts_one_line_or_many(write_labels, text):
    assert read_levels(write_labels(text), 3) == [0, 1, 8]


@pytest.mark.parametrize(("text", "cause"), [("0,1", "2 values for 3"), ("0\nno\n1", "line 2")])
def test_read_levels_rejects_wrong_count_or_value(write_labels, text, cause):
    with pytest.raises(AnnotatorError, match=cause):
        read_levels(write_labels(text), 3)
