from PIL import Image

from medexp.data.figures import Tile, sheet


def test_names_in_any_script_can_be_told_apart():
    names = ("김", "이", "王", "李", "é", "e")
    pages = {sheet([Tile(Image.new("L", (100, 10)), [name])], 1, ["Title"]).tobytes() for name in names}
    assert len(pages) == len(names)
