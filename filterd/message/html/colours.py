"""Colours, as CSS and HTML's old attributes write them, and whether two can be told apart."""

import colorsys
import re
from typing import NamedTuple


class Colour(NamedTuple):
    red: float
    green: float
    blue: float
    alpha: float = 1


WHITE, BLACK, TRANSPARENT = Colour(255, 255, 255), Colour(0, 0, 0), Colour(0, 0, 0, 0)
UNKNOWN = Colour(-1, -1, -1)  # A picture, or a colour that is not worked out here.
_LEAST_CONTRAST = 16  # Of 255, in the channel that differs most.

_HEX = re.compile(r"#([0-9a-f]{3,4}|[0-9a-f]{6}|[0-9a-f]{8})")
_NUMBER = r"([+-]?(?:\d{1,9}(?:\.\d*)?|\.\d+))(%|deg)?"
_FUNCTION = re.compile(
    rf"(rgb|hsl|hwb)a?\(\s*{_NUMBER}[\s,]+{_NUMBER}[\s,]+{_NUMBER}(?:[\s,/]+{_NUMBER})?\s*\)",
    re.ASCII,
)
# CSS Color 4, section 6.1.
_NAMES = """
    aliceblue#f0f8ff antiquewhite#faebd7 aqua#00ffff aquamarine#7fffd4 azure#f0ffff beige#f5f5dc
    bisque#ffe4c4 black#000000 blanchedalmond#ffebcd blue#0000ff blueviolet#8a2be2 brown#a52a2a
    burlywood#deb887 cadetblue#5f9ea0 chartreuse#7fff00 chocolate#d2691e coral#ff7f50
    cornflowerblue#6495ed cornsilk#fff8dc crimson#dc143c cyan#00ffff darkblue#00008b
    darkcyan#008b8b darkgoldenrod#b8860b darkgray#a9a9a9 darkgreen#006400 darkgrey#a9a9a9
    darkkhaki#bdb76b darkmagenta#8b008b darkolivegreen#556b2f darkorange#ff8c00 darkorchid#9932cc
    darkred#8b0000 darksalmon#e9967a darkseagreen#8fbc8f darkslateblue#483d8b darkslategray#2f4f4f
    darkslategrey#2f4f4f darkturquoise#00ced1 darkviolet#9400d3 deeppink#ff1493 deepskyblue#00bfff
    dimgray#696969 dimgrey#696969 dodgerblue#1e90ff firebrick#b22222 floralwhite#fffaf0
    forestgreen#228b22 fuchsia#ff00ff gainsboro#dcdcdc ghostwhite#f8f8ff gold#ffd700
    goldenrod#daa520 gray#808080 green#008000 greenyellow#adff2f grey#808080 honeydew#f0fff0
    hotpink#ff69b4 indianred#cd5c5c indigo#4b0082 ivory#fffff0 khaki#f0e68c lavender#e6e6fa
    lavenderblush#fff0f5 lawngreen#7cfc00 lemonchiffon#fffacd lightblue#add8e6 lightcoral#f08080
    lightcyan#e0ffff lightgoldenrodyellow#fafad2 lightgray#d3d3d3 lightgreen#90ee90
    lightgrey#d3d3d3 lightpink#ffb6c1 lightsalmon#ffa07a lightseagreen#20b2aa lightskyblue#87cefa
    lightslategray#778899 lightslategrey#778899 lightsteelblue#b0c4de lightyellow#ffffe0
    lime#00ff00 limegreen#32cd32 linen#faf0e6 magenta#ff00ff maroon#800000 mediumaquamarine#66cdaa
    mediumblue#0000cd mediumorchid#ba55d3 mediumpurple#9370db mediumseagreen#3cb371
    mediumslateblue#7b68ee mediumspringgreen#00fa9a mediumturquoise#48d1cc mediumvioletred#c71585
    midnightblue#191970 mintcream#f5fffa mistyrose#ffe4e1 moccasin#ffe4b5 navajowhite#ffdead
    navy#000080 oldlace#fdf5e6 olive#808000 olivedrab#6b8e23 orange#ffa500 orangered#ff4500
    orchid#da70d6 palegoldenrod#eee8aa palegreen#98fb98 paleturquoise#afeeee palevioletred#db7093
    papayawhip#ffefd5 peachpuff#ffdab9 peru#cd853f pink#ffc0cb plum#dda0dd powderblue#b0e0e6
    purple#800080 rebeccapurple#663399 red#ff0000 rosybrown#bc8f8f royalblue#4169e1
    saddlebrown#8b4513 salmon#fa8072 sandybrown#f4a460 seagreen#2e8b57 seashell#fff5ee
    sienna#a0522d silver#c0c0c0 skyblue#87ceeb slateblue#6a5acd slategray#708090 slategrey#708090
    snow#fffafa springgreen#00ff7f steelblue#4682b4 tan#d2b48c teal#008080 thistle#d8bfd8
    tomato#ff6347 turquoise#40e0d0 violet#ee82ee wheat#f5deb3 white#ffffff whitesmoke#f5f5f5
    yellow#ffff00 yellowgreen#9acd32
"""
_NAMED = {entry[:-7]: entry[-7:] for entry in _NAMES.split()} | {"transparent": "#0000"}
_SYSTEM = re.compile(
    r"(?:canvas|field|highlight|mark|window|accentcolor|selecteditem|menu)(?:text)?"
    r"|(?:link|visited|active|gray|button|caption|info)text|button(?:face|border)"
)


def css_colour(value: str) -> Colour | None:
    """`value` is in lower case. None if it is no colour, so that a browser would ignore it."""
    if found := _HEX.fullmatch(_NAMED.get(value, value)):
        digits = found[1] if len(found[1]) > 4 else "".join(2 * digit for digit in found[1])
        red, green, blue, alpha = bytes.fromhex(digits + "ff")[:4]
        return Colour(red, green, blue, alpha / 255)
    if found := _FUNCTION.fullmatch(value):
        return _from_function(found)
    return UNKNOWN if "(" in value or _SYSTEM.fullmatch(value) else None


def _from_function(found: re.Match[str]) -> Colour:
    def share(group: int, whole: int) -> float:
        return min(max(float(found[group]) / (100 if found[group + 1] == "%" else whole), 0), 1)

    hue = float(found[2]) / 360 % 1
    if found[1] == "rgb":
        red, green, blue = share(2, 255), share(4, 255), share(6, 255)
    elif found[1] == "hsl":
        red, green, blue = colorsys.hls_to_rgb(hue, share(6, 100), share(4, 100))
    else:
        white, black = share(4, 100), share(6, 100)
        value = 1 - black / max(white + black, 1)
        red, green, blue = colorsys.hsv_to_rgb(hue, max(1 - white / (value or 1), 0), value)
    return Colour(255 * red, 255 * green, 255 * blue, share(8, 1) if found[8] else 1)


def attribute_colour(value: str) -> Colour | None:
    """By HTML's "rules for parsing a legacy color value", which make a colour of any word."""
    value = value[:128].strip().lower()
    if value in ("", "transparent"):
        return None
    if value in _NAMED or (len(value) == 4 and _HEX.fullmatch(value)):
        return css_colour(value)
    digits = re.sub("[^0-9a-f]", "0", value.removeprefix("#"))
    size = (len(digits) + 2) // 3 or 1
    channels = [digits[n * size : (n + 1) * size].ljust(size, "0")[-8:] for n in range(3)]
    while len(channels[0]) > 2 and all(channel[0] == "0" for channel in channels):
        channels = [channel[1:] for channel in channels]
    return Colour(*(int(channel[:2], 16) for channel in channels))


def painted(colour: Colour, under: Colour) -> Colour:
    """What is seen of `colour` on the opaque colour `under`."""
    if colour.alpha == 1:
        return colour
    if under == UNKNOWN:
        return UNKNOWN
    return Colour(*(under[n] + (colour[n] - under[n]) * colour.alpha for n in range(3)))


def stands_out(ink: Colour, paper: Colour, opacity: float) -> bool:
    contrast = max(abs(ink[0] - paper[0]), abs(ink[1] - paper[1]), abs(ink[2] - paper[2]))
    if UNKNOWN in (ink, paper):
        contrast = 255
    return contrast * ink.alpha * opacity >= _LEAST_CONTRAST
