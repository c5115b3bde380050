"""DeepSeek's chat formats equal its own scripts', with the instructions that those hold."""

import pytest
from deepseek_cases import SCRIPTS, conversation, model_of
from reference_deepseek import encoder_of, script_of
from tokenize_command import run_tokenize


@pytest.mark.parametrize("family", SCRIPTS)
def test_conversations(family, tmp_path):
    rows = [conversation(seed) for seed in range(300)]
    found, error = run_tokenize(model_of(family, tmp_path, script_of(family).read_text()), rows)
    assert error is None
    encode = encoder_of(family)
    assert [row["text"] for row in found] == [encode(row, thinks=True) for row in rows]
