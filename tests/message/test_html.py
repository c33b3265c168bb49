import pytest

from filterd.message.html import read_html


@pytest.mark.parametrize(
    "source",
    [
        "<p>one</p>two",
        "o<!-- x > y -->n<b></b>&#101;<br>two",
        "<title>x</title><style>p{}</style>one <script>a<b</script>two",
        '<a title="a > b">one</a>&nbsp;two',
        'o<div style="display: NONE">x<div>y</div>z</div>ne two',
        "one <span hidden>x</span>two",
        'one <span style="font-size:0px">x</span>two',
        '<div style="font-size:0">x<p style="font-size:14px">one two</p></div>',
        'one <font color="#FEFEFE">x</font>two',
        '<td bgcolor="#000"><font color="white">one two</font>x</td>',
        '<body bgcolor="black" text="white">one two',
        '<td style="background:url(a.png)"><b style="color:#fff">one two</b></td>',
        '<td><font color="white">x</td>one two',
        '<p style="opacity:0">x<p>one two',
        '<div style="position:absolute;left:-9999px">x</div>one two',
        '<div style="max-height:0;overflow:hidden">x</div>one two',
        '<style>.a{display:none}</style><p class="b a">x</p>one two',
        '<style>@media print{.a{display:none}}</style><p class="a">one two</p>',
        '<img style="display:none">one two<!-- never closed',
    ],
)
def test_only_what_a_reader_sees_is_text(source):
    assert read_html(source).text.split() == ["one", "two"]


def test_hiding_is_reported_only_when_there_was_text_to_hide():
    assert read_html("<p hidden>x</p>").hides_text
    assert not read_html("<p hidden> </p>x").hides_text


def test_links_come_with_the_text_that_stands_for_them():
    page = read_html("<A HREF='http://&#97;.example/'><b>bank.example</b></a> after")
    assert page.links == [("http://a.example/", "bank.example")]
    assert page.tags == ["a", "b"]
