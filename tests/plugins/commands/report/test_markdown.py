from hypothesis import given
from hypothesis import strategies as st

from ecgfed_plugins.commands.report.markdown import as_markdown
from ecgfed_plugins.commands.report.sections import Cell, Section, Table
from tests.card import shown

PIECES = [*"\\`*_[]()<>&|#~!-+=.:1a \n", "<b>", "&amp;", "1. ", "![a](b)", "__a__", "---", "a_b"]


@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=8).map("".join).filter(str.strip))
def test_any_text_is_shown_as_it_was_written(text):
    card = shown(
        as_markdown(text, [text], [Section(text, [text], [text], [Table(text, [text], [[Cell(text)]])])])
    )
    words = " ".join(text.split())
    assert card.text == "\n".join([words] * 8) and card.rows == [[words], [words]]


def test_an_ordinary_name_stays_readable_in_the_file_and_an_address_is_no_link():
    assert (
        as_markdown("cpsc_2018 at 0.5", ["http://a www.b"], [])
        == "# cpsc_2018 at 0.5\n\nhttp\\://a www\\.b\n"
    )
