"""Masking what may be secret in a command line or a line of source, before it is stored or shown.

No list of what secrets look like is ever complete, so only what is plainly harmless is kept.
"""

import os
import re
import shutil
from collections.abc import Sequence

MASK = "***"

# `api-key`, `HF_TOKEN` and `db.password`, but not `max-tokens`, `tokenizer` or `pad_token`.
_SECRET_NAME = (
    r"(?<!(?:pad|eos|bos|unk|sep|cls)[_-])(?<!mask[_-])token|(?:api|auth|access)[_-]?tokens"
    r"|secrets?|passw(?:or)?ds?|pass(?:phrase|code)|credentials?|authorization|webhook(?:[_-]?url)?"
    r"|(?:api|access|account|secret|private)[_-]?keys?(?:[_-](?:base|id))?"
    r"|(?<![a-z])(?<!sort[_-])(?<!num[_-])"
    r"(?:key|pass|pwd?|pin|otp|auth|sig|signature|cookie|login|bearer)"
)
_SECRET_OPTION = re.compile(
    rf"(?i)(?!-*no[_-]).*(?:{_SECRET_NAME})(?:[-_.]?(?:value|id|code|string|str|hash)|\d)*"
)
_SECRET_IN_CODE = re.compile(rf"(?i)(?:{_SECRET_NAME})(?![a-z])")

# Words with one short number at most, as in `fp16`, `l2norm` and `model.hiddenSize`.
_WORD = (
    r"(?:(?:[A-Z]?[a-z]{1,20}(?:[A-Z][a-z]{1,16}){0,3}|[A-Z]{1,16})(?:\d{1,3}[a-z]{0,8})?|\d{1,4})"
)
_NAME = rf"{_WORD}(?:[-_./]{{1,2}}{_WORD}){{0,9}}"
# After one dash, a value may be attached, as in mysql's -pSECRET.
_OPTION = re.compile(rf"--(?:(?=[a-z\d]|[A-Z_]+$){_NAME})?|-[A-Za-z]{{0,3}}")
_SINGLE_DASH = re.compile(r"-[a-z]{1,12}(?:[-_][a-z]{1,12})*")
_ASSIGNMENT = re.compile(rf"(?s)((?:--?|\+{{0,2}}|~){_NAME})=([^=].*)")
_NUMBER = r"[-+]?(?:\d{1,15}(?:\.\d{0,20})?|\.\d{1,20})(?:[eE][-+]?\d{1,3})?"
_PLAIN_VALUE = re.compile(
    rf"(?i){_NUMBER}(?:,{_NUMBER})*|true|false|yes|no|on|off|none|null|&&|\|\|?|;|"
)
_RUNS_MODULES = re.compile(r"python[\d.]*|torchrun")

_LITERAL_OR_COMMENT = re.compile(r"""("{3}|'{3}|["'])((?:\\.|(?!\1).)*)(\1|$)|#(.*)""")
# Outside them too, as on a line that begins inside a string: letters and digits, well mixed.
_TOKEN = re.compile(r"[\w-]*(?:[A-Za-z]\d+[A-Za-z]+\d|\d[A-Za-z]+\d+[A-Za-z]|[A-Za-z]\d{4})[\w-]*")
_PLAIN_WORD = re.compile(r"[A-Z]?[a-z]{1,14}|\d{1,4}[a-z]?|(?:b?float|u?int|[bt]?fp?|utf)\d{1,2}")


def mask_command(command: Sequence[str]) -> list[str]:
    """Keeps the program, options' names, numbers, booleans and paths that exist.

    Every value of an option that is named like a secret is masked.
    """
    masked, is_secret, runs_modules = list(command[:1]), False, False
    for before, word, after in zip(command, command[1:], [*command[2:], "--"], strict=False):
        if _RUNS_MODULES.fullmatch(os.path.basename(before)):  # noqa: PTH119
            runs_modules = True
        elif before.endswith(".py"):
            runs_modules = False  # what follows is the script's own
        # A word after one dash is an option's name, and no attached value, if a value follows.
        is_name = _SINGLE_DASH.fullmatch(word) and re.fullmatch(_NUMBER, after) and not is_secret
        if _OPTION.fullmatch(word) or is_name:
            is_secret = bool(_SECRET_OPTION.fullmatch(word))
        elif assignment := _ASSIGNMENT.fullmatch(word):
            name, value = assignment.groups()
            is_named = bool(_SECRET_OPTION.fullmatch(name))
            if is_secret and not name.startswith("-"):
                word = MASK
            elif is_named or not _is_harmless(value):
                word = f"{name}={MASK}"
            is_secret = is_named if name.startswith("-") else is_secret
        elif runs_modules and before == "-m" and re.fullmatch(r"[a-z_][\w.]*", word):
            runs_modules = False  # it is the program
        elif is_secret or not (_is_harmless(word) or _is_program(word)):
            is_secret |= bool(re.fullmatch(f"-?{_NAME}", word) and _SECRET_OPTION.fullmatch(word))
            word = MASK
        masked.append(word)
    return masked


def name_program(command_line: str) -> str:
    """`python train.py --key x` is `python train.py`."""
    words = command_line.split()
    return " ".join(words[: 2 if words[1:] and re.fullmatch(r"[\w./-]+\.py", words[1]) else 1])


def mask_source(line: str) -> str:
    """In strings and comments, only plain words stay. None do if the line names a secret."""
    names_secret = _SECRET_IN_CODE.search(line)

    def mask_text(text: str) -> str:
        if names_secret and text:
            return MASK
        return re.sub(r"\S+", lambda chunk: chunk[0] if _is_plain_text(chunk[0]) else MASK, text)

    def mask(found: re.Match[str]) -> str:
        opening, text, closing, comment = found.groups()
        return f"{opening}{mask_text(text)}{closing}" if opening else f"#{mask_text(comment)}"

    return _TOKEN.sub(MASK, _LITERAL_OR_COMMENT.sub(mask, line))


def _is_harmless(value: str) -> bool:
    return bool(_PLAIN_VALUE.fullmatch(value)) or os.path.exists(value)  # noqa: PTH110 (never raises)


def _is_program(word: str) -> bool:
    return bool(re.fullmatch(r"[\w.-]{1,80}", word) and shutil.which(word))


def _is_plain_text(chunk: str) -> bool:
    words = re.findall(r"[^\W_]+", chunk)
    is_short = len(words) <= 6 and "@" not in chunk  # which would follow a URL's password
    return is_short and all(map(_PLAIN_WORD.fullmatch, words))
