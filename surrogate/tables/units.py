"""The units that headers and cells state. None is ever converted."""

import re
import unicodedata

UNIT = (
    r"(?:[afpnuµμmckMGTP]?(?:m|s|J|eV|W|Hz|V|C|rad|sr|Pa|bar|Torr)(?:\^?-?[1-4]|[²³⁴])?"
    r"|microns?|deg|°|%|n_?c|a\.u\.|arb\.?)"
)
_UNIT_IN_HEADER = re.compile(rf"(.+?)\s*(?:[(\[]([^()\[\]]*)[)\]]|(?:/|,| in)\s*({UNIT}))\s*")
_PHYSICAL = re.compile(rf"(?!a\.u|arb)(?:1/)?{UNIT}(?:[/ ]{UNIT})*", re.I)


def name_and_unit(header: str) -> tuple[str, str]:
    found = _UNIT_IN_HEADER.fullmatch(header)
    return (found[1], found[2] or found[3] or "") if found else (header, "")


def key(text: str) -> str:
    """A name or a unit, whatever its letter case, spacing and spelling of micro."""
    folded = unicodedata.normalize("NFKC", text).casefold().replace("μ", "u")
    return re.sub(r"[\W_]", "", re.sub("microns?", "um", folded)) or folded


def unit_in_name(name: str, stated: str) -> str:
    """`stated`, changed where the end of a name has another unit of the same kind.

    For `flux_per_m2` and `1/cm2`, that is `1/m2`.
    """
    words = [word for word in name.split("_")[1:] if word != "per"]
    parts = re.split("[/ ]", stated.strip())
    # `speed_ms` may be in m/s, and `chirp_nm` in nm/mm.
    if not words or key(words[-1]) not in map(key, [stated, *parts[:-1]]):
        for back in range(-min(len(words), len(parts)), 0):
            word, part = words[back], parts[back]
            if key(word)[-1:] == key(part)[-1:] and units_disagree(word, part):
                stated = word.join(stated.rsplit(part, 1))
    return stated.strip()


def units_disagree(one: str, other: str) -> bool:
    """Only known units can: brackets also hold remarks, such as `(raw)`."""
    units = [unit.strip().replace("°", "deg") for unit in (one, other)]
    return all(map(_PHYSICAL.fullmatch, units)) and key(units[0]) != key(units[1])
