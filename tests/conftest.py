"""Keeps the tests' files out of the user's cache, and their default precision at float32."""

import pytest


@pytest.fixture(autouse=True, scope="session")
def private_data_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PROA_DATA_CACHE", str(tmp_path_factory.mktemp("data-cache")))
        patch.setenv("PROA_GGUF_CACHE", str(tmp_path_factory.mktemp("gguf-cache")))
        yield


@pytest.fixture(autouse=True, scope="session")
def float32_on_any_cpu():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PROA_CPU_BF16", "0")
        yield
