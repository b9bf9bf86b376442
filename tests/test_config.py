import re

import pytest

from paco_stream.config import Config, load_config
from paco_stream.errors import InputError
from paco_stream.workflows.schemas import schema_files
from tests.daemons import ROOT


def load(tmp_path, text, **options):
    (tmp_path / "paco.toml").write_bytes(text.encode())
    return load_config(tmp_path / "paco.toml", options)


def test_paths_start_from_the_file_s_folder_and_options_win(tmp_path):
    text = '\ufeffdatabase_url = "sqlite:///x.db"\r\n[instrument]\r\npsf = "a/psf.fits"\r\npsf_scale = 2\r\n'
    config = load(tmp_path, text, **{"instrument.psf_scale": 3})
    assert (config.data_dir, config.instrument.psf) == (tmp_path / "paco-data", tmp_path / "a" / "psf.fits")
    assert (config.database_url, config.instrument.psf_scale) == (f"sqlite:///{tmp_path}/x.db", 3)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[instrument]\npixel_scale = 3", "did you mean 'pixel_scale_mas'"),
        ("[instrumnet]", "did you mean 'instrument'"),
        ("idle_timeout_s = 3", "belongs under [sequence]"),
        ("[instrument]\npixel_scale_mas = -1", "instrument.pixel_scale_mas"),
        ("[instrument]\npixel_scale_mas = 12,25", "line 2"),
        ("[goal]\ncontrast = 1e-4", "needs a separation_mas"),
        ("[coronagraph]\nseparation_mas = [1, 2]\ntransmission = [1]", "one transmission for each"),
        ('[network]\ncontrol = "127.0.0.1:5557"', "not of the form"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, cause):
    with pytest.raises(InputError, match=re.escape(cause)):
        load(tmp_path, text)


def test_the_shipped_and_documented_configurations_load(tmp_path):
    assert load_config(ROOT / "services" / "generic.toml").goal_for("Beta_Pic").min_rotation_deg == 40
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    examples = [text for page in pages for text in re.findall(r"```toml\n(.*?)```", page.read_text(), re.DOTALL)]
    assert examples and all(load(tmp_path, text) != load(tmp_path, "") for text in examples)


def test_every_key_is_documented():
    schema, page = Config.model_json_schema(), (ROOT / "docs" / "configuration.md").read_text()
    keys = {key for model in (schema, *schema["$defs"].values()) for key in model["properties"]}
    assert [key for key in keys if not re.search(rf"[`\[.]{key}[`\].]", page)] == []


def test_the_schemas_match_the_models():
    assert {path.name: path.read_text() for path in (ROOT / "schemas").iterdir()} == schema_files(), (
        "run `make schemas`"
    )
