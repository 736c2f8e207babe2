from types import SimpleNamespace

import pytest

from headrace.events.formats.files import read_events
from headrace.reports.generations import ratings_row
from headrace.settings.loading import load_settings
from headrace_batch.importing import count_ratings
from headrace_cli.file_notes import tell_of_ratings

FILMS = "userId,movieId,rating,timestamp\n1,7,0.5,1700000000\n1,8,5,1700000001\n"
SHOP = "user,item,event,value\nann,tea,purchase,2\nann,mug,rating,0\n"


@pytest.mark.parametrize(
    ("content", "scale", "told", "warned"),
    [
        (FILMS, "", "", "2 clicks, from 0.5 to 5, are not taken for ratings"),
        (FILMS, "0.5-5", "2 ratings, from 0.5 to 5; one below 2.75 is a dislike", ""),
        (FILMS, "1-5", "1 rating, from 5 to 5", "leaves out 1 value, from 0.5 to 0.5"),
        (SHOP, "", "1 rating, from 0 to 0; with no rating_scale", ""),
        (SHOP, "0-5", "1 rating, from 0 to 0", ""),
    ],
)
def test_a_files_values_are_said_to_be_ratings_or_not(
    content, scale, told, warned, tmp_path, capsys
):
    (path := tmp_path / "log.csv").write_text(content)
    settings = load_settings(flags={"rating_scale": scale})
    tell_of_ratings(path, count_ratings(read_events(path, settings).events, settings), settings)
    for expected, printed in zip((told, warned), capsys.readouterr(), strict=True):
        assert expected in printed and bool(printed) == bool(expected)


def test_a_generation_says_whether_it_has_ratings():
    rated = SimpleNamespace(ratings=9, rating_scale=(1, 5), settings={"rating_scale": [1, 5]})
    assert ratings_row(rated)[1] == "9, predicted from 1 to 5; one below 3 is a dislike"
    assert ratings_row(SimpleNamespace(rating_scale=None))[1].startswith("none")
