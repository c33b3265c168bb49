"""An HTML page as a list of its elements."""

from dataclasses import dataclass
from html.parser import HTMLParser


@dataclass
class Element:
    tag: str
    attributes: dict
    text: str = ""  # Up to the next element.


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.elements = []
        self.feed(path.read_text("utf-8").lstrip())

    def handle_starttag(self, tag, attrs):
        self.elements.append(Element(tag, dict(attrs)))

    def handle_data(self, data):
        if self.elements:
            self.elements[-1].text += data

    def texts(self, tag):
        return [element.text.strip() for element in self.elements if element.tag == tag]

    def values(self, attribute):
        return [e.attributes[attribute] for e in self.elements if attribute in e.attributes]
