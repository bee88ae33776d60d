"""How much a variant resembles its parent, and the other variants."""

import re
from collections import Counter
from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import combinations

from nltk.translate.bleu_score import SmoothingFunction, sentence_bleu
from scipy.cluster.hierarchy import fcluster, linkage

MIN_CHARACTERS = 5
TEXT_THRESHOLDS = ((100, 0.88), (200, 0.78), (400, 0.68))
LONG_TEXT_THRESHOLD = 0.60
CLUSTER_CUT = 0.5

_GREEK = ("alpha", "beta", "gamma", "delta", "epsilon", "theta", "lambda", "mu", "pi", "sigma", "phi", "omega")
_LATEX = str.maketrans(
    dict(zip("αβγδεθλμπσφω", (f"\\{name}" for name in _GREEK), strict=True))
    | {"×": "\\times", "÷": "\\div", "·": "\\cdot", "≤": "\\le", "≥": "\\ge", "≠": "\\ne", "±": "\\pm", "−": "-"}
    | {"√": "\\sqrt", "∞": "\\infty", "∑": "\\sum", "∫": "\\int", "²": "^2", "³": "^3", "°": "^\\circ"}
)
_PUNCTUATION = re.compile(r"[^\w\s+\-*/=^<>(){}\[\]\\$%|.]|(?<!\d)\.|\.(?!\d)")
_MATH_SPAN = re.compile(r"\$\$.+?\$\$|\$.+?\$|\\\(.+?\\\)|\\\[.+?\\\]")
_NUMBER = r"\d+(?:\.\d+)?"
_VARIABLE = re.compile(rf"\\(?:{'|'.join(_GREEK)})(?![a-z])|(?<![a-z\\])[a-z](?![a-z])")
_TOKEN = re.compile(rf"[^\W\d]+|{_NUMBER}|[-+*/=^<>]")
_STOPWORDS = frozenset(re.findall(r"\w+", "a an and are as at be by for from if in is it of on or that the to with"))


def _cleaned(text: str) -> str:
    return " ".join(_PUNCTUATION.sub("", text.translate(_LATEX).lower()).split())


def _ratio(first: str, second: str) -> float:
    return SequenceMatcher(None, first, second).ratio()


def _skeleton_ratio(first: str, second: str) -> float:
    spans = [" ".join(_MATH_SPAN.findall(text)) for text in (first, second)]
    texts = spans if all(spans) else [first, second]
    return _ratio(*(re.sub(_NUMBER, "#", _VARIABLE.sub("@", text)).replace(" ", "") for text in texts))


def _jaccard(first: str, second: str) -> float:
    ours, theirs = (set(_TOKEN.findall(text)) - _STOPWORDS for text in (first, second))
    return len(ours & theirs) / (len(ours | theirs) or 1)


def reference_similarity(variant: str, parent: str) -> float:
    """0 unless the variant is nearly the parent's text, or its formulas with other numbers."""
    first, second = _cleaned(variant), _cleaned(parent)
    length = min(len(first), len(second))
    if length < MIN_CHARACTERS:
        return 0.0
    text = _ratio(first, second)
    if text > next((threshold for below, threshold in TEXT_THRESHOLDS if length < below), LONG_TEXT_THRESHOLD):
        return text
    skeleton = _skeleton_ratio(first, second)
    return skeleton if skeleton > 0.9 and (text > 0.45 or _jaccard(first, second) > 0.4) else 0.0


def cluster_shares(texts: Sequence[str]) -> list[float]:
    """For each text, the share of the batch that is in its cluster. An empty text is alone."""
    if len(texts) < 2:
        return [1.0] * len(texts)
    smoothing = SmoothingFunction().method1
    distances = [
        0.0 if first and first == second else 1 - sentence_bleu([second], first, smoothing_function=smoothing)
        for first, second in combinations([text.split() for text in texts], 2)
    ]
    clusters = fcluster(linkage(distances, "average"), CLUSTER_CUT, "distance").tolist()
    sizes = Counter(clusters)
    return [sizes[cluster] / len(texts) for cluster in clusters]
