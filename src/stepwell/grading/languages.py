"""What graders know of languages other than English."""

import re
import unicodedata

UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
"""Thai, Lao, Burmese, Khmer, Japanese, Chinese and Korean, in which a word touches what stands beside it."""
WORD_CHARACTER = rf"[^\W{UNSPACED}]"
"""One that joins its neighbours into a longer word."""

_ANSWER_WORDS = (
    *("respuesta", "resposta", "réponse", "risposta", "antwort", "antwoord", "odpowiedź", "odpověď", "cevap", "yanıt"),
    *("jawaban", "svar", "đáp án", "ответ", "відповідь", "απάντηση", "الإجابة", "الجواب", "پاسخ", "התשובה", "उत्तर"),
)
_ANSWER = f"(?:{'|'.join(_ANSWER_WORDS)})(?:nya|et)?"
_UNSPACED_ANSWER = re.compile("[答选選解답]|คำตอบ")
_FINAL = "finale?|correcta|correta|correcte|corretta|النهائية|الصحيحة"
_IS = "es|é|est|è|ist|lautet|is|to|je|adalah|är|er|là|είναι|هي|هو|היא|है|[—–]"
_ANSWER_MARKER = re.compile(
    rf"\b(?:{_ANSWER})(?: (?:{_FINAL}))?[* ]{{0,4}}(?::|(?<= )(?:{_IS})(?=[\s:]))"
    r"|(?:答案|答え|正解|정답|답|คำตอบ)[* ]{0,4}(?:应该是|就是|[是为為は은]|คือ|:)|答:|故选|故選",
    re.IGNORECASE,
)
DENIAL = (
    r"\b(?:nicht|keine?|no es|não(?: é)?|non è|pas|niet|nie|bukan|не|ليست?)\b|不是|不等于|不为|不属于|没有|并非|ไม่ใช่"
)
"""Stands before what it denies."""
DENIAL_AFTER = r"\s?(?:では(?:な|ありません)|じゃな|[이가]? ?아[니닙님닌]|değil|नहीं)"
OR = r"\b(?:oder|ou|oppure|или|або|lub|veya|atau|hoặc|أو)\b|(?<=\s)(?:o|या)(?=\s)|或者?是?|还是|または|또는|혹은|หรือ"
SCALES = {"千": 10**3, "万": 10**4, "萬": 10**4, "만": 10**4, "亿": 10**8, "億": 10**8, "억": 10**8}
NOT_A_UNIT = r"以上|以下|平方$|立方$|次方|分之|[百千万亿]|이상|이하|\b(?:mill?i[oóa]|milh|тыс|милли|млн)"
POLITE_ENDING = r"です|である|になります|입니다|이다|예요|이에요|है|ครับ|ค่ะ"

_PUNCTUATION = {"。": ". ", "，": ", ", "、": ", ", "।": ". ", "،": ", ", "٫": ".", "٬": ",", "٪": "%", "\u3000": " "}
_FULL_WIDTH = {chr(code): chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)}
_REPLACEMENTS = _FULL_WIDTH | _PUNCTUATION
_FOREIGN = re.compile(rf"[{''.join(_REPLACEMENTS)}]|(?![0-9])\d")
_DECIMAL_COMMA_LANGUAGE = re.compile(
    r"\b(?:ist|sind|und|beträgt|lautet|kostet|réponse|sont|donc|coûte\w*|respuesta|cuesta\w*|resposta|são|risposta|sono"
    r"|antwoord|jawaban\w*|adalah|cevap|wynosi|odpowiedź)\b|\b(?:est|es|é|è) (?:de |di )?\d|[а-яё]{3}"
)
_GROUPED = re.compile(r"(?<![\w.,])[1-9]\d{0,2}([. \u00a0\u202f])\d{3}(?:\1\d{3})*(?!\d|\.\d)")


def without_digit_groups(text: str, reference: str) -> str:
    """In German or Russian, 40.000 and 40 000 are 40000. A number that is spelt as the reference spells it stays."""
    if not (_GROUPED.search(text) and _DECIMAL_COMMA_LANGUAGE.search(text)):
        return text
    return _GROUPED.sub(lambda number: number[0] if number[0] in reference else number[0].replace(number[1], ""), text)


def answer_markers(text: str, start: int) -> list[re.Match[str]]:
    """Where a text says "the answer is" or "Answer:"."""
    lowered = text[start:].lower()
    if any(map(lowered.__contains__, _ANSWER_WORDS)) or (not text.isascii() and _UNSPACED_ANSWER.search(text)):
        return list(_ANSWER_MARKER.finditer(text, start))
    return []


def ascii_signs(text: str) -> str:
    """Writes the digits and punctuation of any script in ASCII. Unlike NFKC, it keeps ² apart from 2."""
    if text.isascii():
        return text
    composed = unicodedata.normalize("NFC", text)
    return _FOREIGN.sub(lambda sign: _REPLACEMENTS.get(sign[0]) or str(int(sign[0])), composed)
