"""The limits that are checked before a page is parsed see its tags as the parser will."""

import pytest

from mcp_server.devloop.documents import pages

LONG = "x" * 2000


def parse(body):
    return pages.parse("index.html", f'<article data-doc="prd">{body}</article>', "prd")


@pytest.mark.parametrize(
    "opening",
    [
        f'<b title=">{LONG}">',
        f"<b title = '<{LONG}'>",
        f"<b title=<{LONG}>",
        f"<b title={LONG}><!-- </b> -->",
        f"<b title={LONG}><? </b>",
        f'<b title={LONG}><span title="</b>">',
        f"<b title={LONG}><textarea></b></textarea>",
        f"<style><!--</style><b title={LONG}>",
    ],
    ids=lambda opening: opening.replace(LONG, "x"),
)
def test_a_tag_that_only_seems_short_or_closed_is_refused(opening):
    with pytest.raises(pages.Unreadable, match="open across many paragraphs"):
        parse(f"<p>{opening}" + "<p>x" * 200)


def test_end_tags_in_comments_do_not_hide_depth():
    with pytest.raises(pages.Unreadable, match="nested over"):
        parse("<div><!-- </div> -->" * 300)


def test_a_tag_in_a_comment_is_not_open():
    page = parse(f"<!-- <b title={LONG}> -->" + "<p>x" * 200)
    assert len(page.article.css("p")) == 200
