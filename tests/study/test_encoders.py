"""Studies on an encoder's features, with tiny encoders in local folders and one real one."""

import shutil
from contextlib import chdir

import numpy as np
import pandas as pd
import pytest
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file
from studies import Study
from tiny_encoders import TINY, reviews, save_encoders

import uqstudy
from uqstudy import UserError
from uqstudy.cli import main
from uqstudy.data.embedding import embed
from uqstudy.data.encoders import files
from uqstudy.data.encoders.cache import FeatureCache
from uqstudy.data.encoders.encoder import Encoder
from uqstudy.data.encoders.network import EncoderNetwork
from uqstudy.data.preparing import prepare
from uqstudy.data.settings import DataSettings
from uqstudy.files import hashes
from uqstudy.runtime.quiet_mlflow import mlflow
from uqstudy.study.stored import planned_data

SMALL = {"repeats": 2, "network__hidden": [32, 32], "training__epochs": 25, "training__lr": 0.01}
SCORING = ("evaluate", "plot", "export")


@pytest.fixture(scope="module")
def encoders(tmp_path_factory):
    return save_encoders(tmp_path_factory.mktemp("encoders"))


def add_photos(root, count, seed):
    random = np.random.default_rng(seed)
    for channel, name in enumerate(["red", "green", "blue"]):
        (root / name).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            pixels = random.integers(0, 120, (30, random.integers(30, 50), 3), np.uint8)
            pixels[..., channel] += 100
            Image.fromarray(pixels).save(root / name / f"{seed}_{number}.png")
    return root


def test_text_beside_a_number_beats_either_alone_and_ships_with_its_encoder(encoders, tmp_path):
    frame = reviews()
    frame.loc[:2, "review"] = ["", "good " * 5000, "<b>非常好</b> | so fine"]
    frame.to_csv(tmp_path / "t.csv", index=False)
    options = ("--data", tmp_path / "t.csv", "--target", "y", "--encoder", encoders / "text")
    study = Study(tmp_path / "study", *options)
    study.set(**SMALL, methods={}, blend__enabled=False, export__refit=False)
    accuracy = {}
    for name, roles in {
        "text": {"review": "text", "price": "ignored"},
        "number": {"review": "ignored", "price": "number"},
        "both": {"review": "text", "price": "number"},
    }.items():
        study.set(data__columns=roles, data__encoder=None if name == "number" else "data/raw/text")
        study.stages("check", "embed", "prepare", "train base", "evaluate")
        accuracy[name] = study.json("reports/metrics.json")["base"]["accuracy"]
    assert max(accuracy["text"], accuracy["number"]) < 0.65
    assert accuracy["both"] > 0.85
    study.stages("plot", "export")
    report = study.text("reports/report.html")
    assert "1 texts in &#x27;review&#x27; are too long" in report
    assert "Least certain test texts" in report
    assert "All methods share the frozen encoder" in report

    export = shutil.move(study.folder / "export", tmp_path / "export")
    shutil.rmtree(study.folder)
    new = pd.concat([frame[:3], reviews(100, seed=1)], ignore_index=True)
    new.to_csv(tmp_path / "new.csv", index=False)
    main(["predict", str(export), str(tmp_path / "new.csv"), "-o", str(tmp_path / "scored.csv")])
    scored = pd.read_csv(tmp_path / "scored.csv")
    assert (scored["prediction"] == new["y"]).mean() > 0.85
    assert "is empty" in scored["warnings"][0]
    assert "longer than the encoder reads" in scored["warnings"][1]
    for model in (uqstudy.load_export(export), mlflow.pyfunc.load_model(str(export))):
        np.testing.assert_allclose(model.predict(new[:9])["p_yes"], scored["p_yes"][:9], atol=1e-4)
    main(["monitor", str(export), str(tmp_path / "new.csv"), "-o", str(tmp_path / "monitor")])
    main(["recalibrate", str(export), str(tmp_path / "new.csv"), "-o", str(tmp_path / "second")])
    assert len(uqstudy.load_export(tmp_path / "second").predict(new)) == len(new)
    (export / "data/model/encoder/config.json").write_text("{}")
    with pytest.raises(UserError, match=r"encoder/config\.json is damaged"):
        uqstudy.load_export(export)


def test_photos_are_embedded_once(encoders, tmp_path, capsys):
    photos = add_photos(tmp_path / "photos", 40, seed=0)
    study = Study(tmp_path / "study", "--data", photos, "--encoder", encoders / "images")
    study.set(**SMALL, methods={"sub_ensemble": {"heads": 2}, "linear": {}})
    assert "embed" in study.repro()
    assert "Embedded 174 items" in study.output  # and nine corrupted copies of six
    metrics = study.json("reports/metrics.json")
    assert min(of_method["accuracy"] for of_method in metrics.values()) > 0.9
    assert 'class="rows"' in study.text("reports/report.html")
    assert not (study.folder / "reports/figures/gallery.png").exists()
    logged = list((study.folder / "mlruns").rglob("report.html"))
    assert logged and not any('class="rows"' in page.read_text() for page in logged)
    files_ = sorted((photos / "red").iterdir())[:3]
    scored = uqstudy.load_export(study.folder / "export").predict({"image": files_})
    assert scored["prediction"].tolist() == ["red"] * 3

    def computed():
        study.stages("check")
        with chdir(study.folder):
            return embed(planned_data(), "cpu").computed

    study.set(seed=1, data__split__test=0.3)
    assert computed() == 0
    raw = study.folder / "data/raw/photos"
    add_photos(raw, 3, seed=1)
    assert computed() in (9, 18)  # one of them may join the sample that is corrupted
    (raw / "red/cut.png").write_bytes(b"\x89PNG")
    with pytest.raises(UserError, match=r"cut\.png: damaged"):
        computed()


def test_an_interrupted_embedding_resumes(encoders, tmp_path, monkeypatch):
    photos = add_photos(tmp_path / "photos", 12, seed=0)
    study = Study(tmp_path / "study", "--data", photos, "--encoder", encoders / "images")
    study.stages("check")
    monkeypatch.chdir(study.folder)
    batches, run = [], EncoderNetwork.__call__

    def fails_in_the_third(network, items):
        batches.extend([items] * (len(items) > 1))
        return run(network, items) if len(batches) != 3 else 1 / 0

    monkeypatch.setattr(EncoderNetwork, "__call__", fails_in_the_third)
    with pytest.raises(ZeroDivisionError):
        embed(planned_data(), "cpu")
    assert embed(planned_data(), "cpu").computed == 36 + 2 * 9 - 16


def test_slips_get_a_message_and_leave_no_folder(encoders, tmp_path, monkeypatch, capsys):
    photos = add_photos(tmp_path / "photos", 12, seed=0)
    reviews().to_csv(tmp_path / "t.csv", index=False)
    table = ["--data", str(tmp_path / "t.csv"), "--target", "y"]

    def refused(message, *options):
        with pytest.raises(SystemExit, match=message):
            main(["init", str(tmp_path / "study"), *map(str, options)])
        assert not (tmp_path / "study").exists()

    refused("is no model for images", "--data", photos, "--encoder", encoders / "text")
    refused("has no model.safetensors", *table, "--encoder", photos)
    refused("neither a folder nor a model", *table, "--encoder", "no/such/folder")
    refused("is needed for the text in 'review'", *table, "--column", "review=text")
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *_, **__: 1 / 0)
    refused("could not be downloaded", *table, "--encoder", "auto")
    monkeypatch.setattr(files, "find_spec", lambda _: None)
    refused(r"\[encoders\]", *table, "--encoder", "auto")
    for name, options in {"a": table, "b": ["--data", str(photos)]}.items():
        main(["init", str(tmp_path / name), *options])
        assert "--encoder auto" in capsys.readouterr().out


def test_the_default_text_encoder_from_the_hub():
    try:
        found = files.find_encoder(files.DEFAULTS["text"], None, "text")
    except UserError:
        pytest.skip("the Hugging Face Hub does not answer")
    texts = ["I lost my card", "My card has gone missing", "What is the exchange rate?"]
    features, cut = EncoderNetwork(found.folder, "text")(texts)
    similarity = features @ features.T
    assert (len(found.revision), features.shape, cut.any()) == (40, (3, 384), False)
    np.testing.assert_allclose(similarity.diagonal(), 1, atol=1e-5)
    assert similarity[0, 1] > 0.7 > 0.3 > similarity[0, 2]


@pytest.mark.parametrize("file", ["images/corruptions", "images/decoding", "encoders/network"])
def test_features_are_computed_again_after_their_code_changes(
    encoders, file, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(hashes, "PACKAGE", shutil.copytree(hashes.PACKAGE, tmp_path / "uqstudy"))
    photos = str(add_photos(tmp_path / "photos", 10, 0))
    settings = DataSettings(source="images", path=photos, encoder=str(encoders / "images"))
    computed = [embed(settings, "cpu").computed for _ in range(2)]
    with (hashes.PACKAGE / f"data/{file}.py").open("a") as source:
        source.write("# edited\n")
    assert [*computed, embed(settings, "cpu").computed] == [48, 0, 48]
    assert len(list(tmp_path.rglob("*.sqlite"))) == 1


def test_weights_under_other_names_are_refused(encoders, tmp_path):
    file = shutil.copytree(encoders / "text", tmp_path / "text") / "model.safetensors"
    save_file({f"_orig_mod.{name}": tensor for name, tensor in load_file(file).items()}, file)
    with pytest.raises(UserError, match=r"would be random: the file lacks .*, and has _orig_mod\."):
        EncoderNetwork(file.parent, "text")


def test_an_encoder_that_is_random_in_eval_mode_is_refused(encoders, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = shutil.copytree(encoders / "images", tmp_path / "masked")
    config = transformers.ViTMAEConfig(image_size=28, patch_size=7, **TINY)
    model = transformers.ViTMAEModel(config)
    model.embeddings.position_embeddings.data.normal_()
    model.save_pretrained(folder)
    photos = str(add_photos(tmp_path / "photos", 10, 0))
    with pytest.raises(UserError, match="other features each time"):
        embed(DataSettings(source="images", path=photos, encoder=str(folder)), "cpu")


def test_unreadable_texts_are_counted_and_refused_if_common(encoders, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame, options = reviews(), {"target": "y", "columns": {"review": "text"}}
    settings = DataSettings(source="table", path="t.csv", encoder=str(encoders / "text"), **options)
    frame.loc[:2, "review"] = ["อาหารอร่อยมาก good", "👍", "it was very very good 👍"]
    frame.to_csv("t.csv", index=False)
    data = prepare(settings, 0)
    assert "2 texts in 'review' have many characters that" in " ".join(data.summary.notes)
    frame.loc[:200, "review"] = "อาหารแย่มาก"
    frame.to_csv("t.csv", index=False)
    with pytest.raises(UserError, match=r"cannot read \d+ of .*paraphrase-multilingual"):
        prepare(settings, 0)


def test_a_models_prompt_is_put_before_each_text(encoders, tmp_path):
    folder = shutil.copytree(encoders / "text", tmp_path / "text")
    assert files.prompt_of("intfloat/e5-small-v2", folder) == "query: "
    assert files.prompt_of("mine", folder) == ""
    stated = '{"prompts": {"own": "the "}, "default_prompt_name": "own"}'
    (folder / "config_sentence_transformers.json").write_text(stated)
    with chdir(tmp_path):
        settings = DataSettings(source="table", path="t.csv", target="y", encoder=str(folder))
        in_study = FeatureCache(settings).encoder
        exported = Encoder(**in_study.model_dump())
        exported.attach(folder)
        expected, _ = EncoderNetwork(folder, "text")(["the good"])
        for encoder in (in_study, exported):
            np.testing.assert_allclose(encoder.embed_texts(["good"])[0], expected, atol=1e-6)
