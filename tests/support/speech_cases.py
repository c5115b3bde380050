"""A small Whisper whose windows last a second, and its check against transformers."""

from commands import ROOT, printed, read_json

FIXTURES = ROOT / "tests/fixtures/whisper"
SOUNDS = ROOT / "tests/fixtures/sounds"
RECORDINGS = [SOUNDS / name for name in ("stereo.wav", "stereo.mp3", "long.ogg")]
LANGUAGES = ["en", "de", "fr"]


def check_transcripts(case, *words):
    """Detecting the language, and then with one given."""
    for language, expected in read_json(case / "expected.json").items():
        given = ["--language", language] if language else []
        lines = printed("predict", case, *RECORDINGS, *given, *words)
        assert [line["text"] for line in lines] == expected
