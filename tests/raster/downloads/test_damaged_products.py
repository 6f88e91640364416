"""A product with missing or damaged files is read as far as it can be, or is a clear error."""

import json
import random
import zipfile

import pytest
from product_checks import S2_BANDS, check, edit, one
from products import CIRRUS, CLOUD, landsat, packed, sentinel2, stac_item

import torchrs
from torchrs import TorchrsError


def test_missing_files_are_named(caplog):
    safe = sentinel2(".")
    for pattern in ("*_B05_*", "*_B02_10m*", "*_SCL_*", "MTD_TL.xml"):
        for file in safe.rglob(pattern):
            file.unlink()
    scene = torchrs.open_scene(safe)
    assert "lacks B02 at 10 m, B05, SCL, MTD_TL.xml" in caplog.text
    assert scene.band_names == [name for name in S2_BANDS if name != "B05"]
    check(scene, 10, (CLOUD, CIRRUS))

    folder = landsat(".")
    one(folder, "*QA_PIXEL.TIF").unlink()
    check(torchrs.open_scene(folder), 30, ())
    assert "has no cloud mask" in caplog.text
    for file in folder.glob("*.TIF"):
        file.unlink()
    with pytest.raises(TorchrsError, match=r"none of its band files. It lacks B1, B2"):
        torchrs.open_scene(folder)
    (safe / "MTD_MSIL2A.xml").unlink()
    with pytest.raises(TorchrsError, match=r"lacks MTD_MSIL2A.xml"):
        torchrs.open_scene(safe)


@pytest.mark.parametrize(
    ("build", "file", "old", "new", "message"),
    [
        (sentinel2, "MTD_MSIL2A.xml", "<IMAGE_FILE>", "<IMAGE_FILE>../", "leads out of the product"),
        (sentinel2, "MTD_MSIL2A.xml", r"\?>", '?><!DOCTYPE a [<!ENTITY a "b">]>', "entities"),
        (sentinel2, "MTD_MSIL2A.xml", "</n1:General_Info>", "", "as XML"),
        (sentinel2, "MTD_MSIL2A.xml", ">10000<", ">0<", "BOA_QUANTIFICATION_VALUE must be"),
        (sentinel2, "MTD_MSIL2A.xml", "BOA_QUANT", "OTHER", "lacks BOA_QUANTIFICATION_VALUE"),
        (sentinel2, "MTD_MSIL2A.xml", "BOA_ADD", "OTHER", "lacks BOA_ADD_OFFSET"),
        (sentinel2, "MTD_MSIL2A.xml", 'band_id="3"', "", "lacks the offset of B04"),
        (sentinel2, "MTD_MSIL2A.xml", "2022-10-05", "soon", "must be a date"),
        (landsat, "*MTL.txt", 'BAND_4 = "LC', 'BAND_4 = "/elsewhere/LC', "leads out of the product"),
        (landsat, "*MTL.txt", "2.75e-05", "nan", "must be a finite number"),
        (landsat, "*MTL.txt", "LEVEL2_SURFACE_R", "OTHER", "lacks REFLECTANCE_MULT_BAND_1"),
        (landsat, "*MTL.txt", "END_GROUP = LANDSAT.*", "", "truncated"),
        (landsat, "*MTL.txt", "LANDSAT_METADATA", "L1_METADATA", "before Landsat Collection 2"),
        (landsat, "*MTL.json", "LANDSAT_8", "SPOT", "SPACECRAFT_ID"),
        (lambda folder: landsat(folder, level=1), "*MTL.xml", ">40.0<", ">-3<", "below the horizon"),
        (stac_item, "item.json", '"assets"', '"other"', "lacks assets"),
        (stac_item, "item.json", '"href"', '"other"', "lacks the href"),
        (stac_item, "item.json", "0.0001", '"small"', "scale must be a number"),
        (stac_item, "item.json", '"images/', '"/vsimem/', "none of its band files"),
        (stac_item, "item.json", "}$", "", "as JSON"),
    ],
)
def test_bad_metadata(build, file, old, new, message):
    build(".")
    path = one(".", file)
    edit(path, old, new)
    with pytest.raises(TorchrsError, match=message):
        torchrs.open_scene(path)


def test_bad_archives_and_files():
    with zipfile.ZipFile("huge.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.SAFE/MTD_MSIL2A.xml", b" " * (33 << 20))
    with zipfile.ZipFile("outside.zip", "w") as archive:
        archive.writestr("../MTD_MSIL2A.xml", "<a/>")
    cases = {"huge.zip": "too large", "outside.zip": "leads out"}
    for kind in ("zip", "tar", "gztar"):
        archive = packed(landsat(kind), kind)
        archive.write_bytes(archive.read_bytes()[: archive.stat().st_size // 2 + 7])
        cases[archive] = "damaged or truncated|lacks"
    folder = landsat(".")
    one(folder, "*SR_B4.TIF").write_text(
        '<VRTDataset rasterXSize="30" rasterYSize="20"><VRTRasterBand dataType="UInt16" band="1"/></VRTDataset>'
    )
    cases[folder] = "is a VRT file"
    for source, message in cases.items():
        with pytest.raises(TorchrsError, match=message):
            torchrs.open_scene(source)


@pytest.mark.parametrize("build", [stac_item, landsat])
def test_any_field_of_the_wrong_kind_opens_or_is_a_clear_error(build):
    build(".")
    path = one(".", "*.json")
    text = path.read_text()
    chance = random.Random(0)
    refused = 0
    for _ in range(150):
        document = inner = json.loads(text)
        while True:
            key = chance.choice(list(inner) if isinstance(inner, dict) else range(len(inner)))
            if not isinstance(inner[key], dict | list) or chance.random() < 0.15:
                break
            inner = inner[key]
        inner[key] = chance.choice([None, -1, 10**400, True, "", "a\0b", [], [[]], [3], {"a": {}}, float("nan")])
        path.write_text(json.dumps(document))
        try:
            torchrs.open_scene(path)
        except TorchrsError:
            refused += 1
    assert 10 < refused < 140
