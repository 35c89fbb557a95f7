"""Abaqus, VTK PolyData and Nastran files, as their tools write them."""

import base64
import zlib
from pathlib import Path

import meshio
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from medexp.errors import UserError
from medexp.tasks.stress.config import MeshesDataset
from medexp.tasks.stress.meshes import read_cartilage, read_points, read_stress
from medexp.tasks.stress.reading import read_loads

POINTS = np.random.default_rng(0).integers(-80, 80, (6, 3)) / 4
STRESS = np.arange(1, 7) / 2
POLYGONS, STRIPS = [[0, 1, 2], [0, 1, 2, 3], [1, 2, 3, 4, 5]], [[0, 1, 2, 3]]
EXPECTED_TRIANGLES = [[0, 1, 2], [1, 2, 3], [1, 3, 4], [1, 4, 5], [0, 1, 2], [2, 1, 3]]


def format_nodes(points=POINTS, order=range(6)):
    return "".join(f"{10 * index + 1}, {', '.join(map(str, points[index]))}\n" for index in order)


def format_part(name="Femur", points=POINTS):
    return f"*Part, name={name}\n*Node\n{format_nodes(points)}*Element, type=R3D4\n1, 1, 11, 21, 51\n*End Part\n"


def format_assembly(**data_by_part):
    instances = (f"*Instance, name={p}-1, part={p}\n{data}*End Instance\n" for p, data in data_by_part.items())
    return f"*Assembly, name=A\n{''.join(instances)}*Node\n1, 9., 9., 9.\n*End Assembly\n"


def write_text(text, name="model.inp"):
    path = Path(name).resolve()
    path.parent.mkdir(exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


@given(seed=st.integers(0, 10**6))
def test_abaqus_instance_is_translated_then_rotated(tmp_path_factory, seed):
    translation, axis_start, axis = np.random.default_rng(seed).uniform(-50, 50, (3, 3))
    angle_deg = seed % 360 - 180
    rows = translation, [*axis_start, *(axis_start + axis), angle_deg]
    data = "".join(", ".join(map(str, row)) + "\n" for row in rows)
    path = write_text(format_part() + format_assembly(Femur=data), tmp_path_factory.mktemp("abaqus") / "femur.inp")
    rotation = Rotation.from_rotvec(np.deg2rad(angle_deg) * axis / np.linalg.norm(axis))
    np.testing.assert_allclose(read_points(path), rotation.apply(POINTS + translation - axis_start) + axis_start)


POSE = "1., , 0.3D1\n0., 0., 0., 0., 0., 2., 90.\n"
POSED_POINTS = (POINTS + np.array([1, 0, 3]))[:, [1, 0, 2]] * (-1, 1, 1)
POSED_MODEL = format_part() + format_assembly(Femur=POSE)
ABAQUS_VARIANTS = {
    "lower_case_crlf_bom": "\ufeff" + POSED_MODEL.lower().replace("\n", "\r\n"),
    "comments": POSED_MODEL.replace("\n", "\n** *Node\n"),
    "continued_keyword": POSED_MODEL.replace(", part=Femur", ',\n part = "FEMUR"'),
    "shuffled_nodes": POSED_MODEL.replace(format_nodes(), format_nodes(order=[3, 0, 5, 1, 4, 2])),
    "two_node_blocks": POSED_MODEL.replace("\n51,", "\n*Node\n51,"),
    "reference_point": POSED_MODEL.replace("*End Part", "*Node\n99, 0., 0., 0.\n*End Part"),
    "nodes_in_instance": "*Part, name=Femur\n*End Part\n" + format_assembly(Femur=f"{POSE}*Node\n{format_nodes()}"),
    "other_instances": format_part("Pelvis", -POINTS)
    + format_part()
    + format_part("Femur_cartilage", 2 * POINTS)
    + format_assembly(Pelvis="", Femur=POSE, Femur_cartilage="5., 5., 5.\n"),
    "included_part": "*Include, input=Mesh\\part.inp\n" + format_assembly(Femur=POSE),
    "included_data": POSED_MODEL.replace(format_nodes(), "*Include, input=mesh/nodes.txt\n"),
    "node_input": POSED_MODEL.replace("*Node\n" + format_nodes(), "*Node, input=mesh/nodes.txt\n"),
    "system": f"*System\n0., 1., 3., 0., 5., 3.\n-2., 7., 3.\n*Node\n{format_nodes()}*Node Output\nU\n",
    "system_without_plane": f"*System\n0., 1., 3., 0., 5., 9.\n*Node\n{format_nodes()}",
    "flattened": f"** PART INSTANCE: Femur-1\n*System\n0., 1., 3., 0., 5., 3.\n*Node\n{format_nodes()}"
    f"** PART INSTANCE: Pelvis-1\n*System\n*Node\n{format_nodes()}",
}


@pytest.mark.parametrize("variant", ABAQUS_VARIANTS)
def test_abaqus_variants_give_the_posed_points(variant):
    write_text(format_part(), "mesh/part.inp")
    write_text(format_nodes(), "mesh/nodes.txt")
    np.testing.assert_allclose(read_points(write_text(ABAQUS_VARIANTS[variant])), POSED_POINTS, atol=1e-12)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (format_part("A") + format_part("B") + format_assembly(A="", B=""), "A-1, B-1"),
        (POSED_MODEL.partition("0., 0., 2.")[0], "truncated"),
        (POSED_MODEL.replace("*End Part", "*Nmap, nset=all, type=translation\n*End Part"), "NMAP"),
        (POSED_MODEL.replace("*Node\n", "*Node, system=C\n", 1), "system=C"),
        (POSED_MODEL.replace("90.", "<angle>"), "<angle>"),
        (POSED_MODEL.replace("\n31,", "\n41,"), "node 41 is defined more than once"),
        ("*Include, input=model.inp\n", "nested"),
        ("*Include, input=absent.inp\n", "absent.inp is missing"),
    ],
)
def test_abaqus_rejects_ambiguous_or_incomplete_model(text, cause):
    with pytest.raises(UserError, match=cause):
        read_points(write_text(text))


def test_abaqus_cartilage_is_selected_by_name_and_needs_sorted_nodes_for_arrays():
    text = format_part(points=-POINTS) + format_part("Cartilage") + format_assembly(Femur="", Cartilage=POSE)
    cartilage = read_cartilage(write_text(text))
    np.testing.assert_allclose(cartilage.points, POSED_POINTS, atol=1e-12)
    assert cartilage.cells["quad"].tolist() == [[0, 1, 2, 5]]
    np.save("stress.npy", STRESS)
    with pytest.raises(UserError, match="another order"):
        read_stress(Path("stress.npy"), None, read_cartilage(write_text(ABAQUS_VARIANTS["shuffled_nodes"])))


def read_dataset(*femur_names):
    np.save("cartilage.npy", POINTS)
    for index in range(len(femur_names)):
        np.save(f"{index}.npy", STRESS)
    rows = "".join(f"{name},{index}.npy,0,0,900\n" for index, name in enumerate(femur_names))
    write_text(f"femur,stress,force_x,force_y,force_z\n{rows}", "cases.csv")
    return read_loads(Path.cwd(), MeshesDataset(), Path("cache"))


def test_editing_an_included_file_changes_the_fingerprint():
    write_text("*Include, input=nodes.inp\n")
    write_text(f"*Node\n{format_nodes()}", "nodes.inp")
    dataset = read_dataset("model.inp")
    write_text(f"*Node\n{format_nodes(POINTS + 1)}", "nodes.inp")
    assert read_loads(Path.cwd(), MeshesDataset(), Path("cache")).fingerprint() != dataset.fingerprint()


def test_femurs_in_both_lps_and_ras_are_rejected():
    for frame in ("LPS", "RAS"):
        write_legacy_polydata(f"{frame}.vtk", title=f"3D Slicer output. SPACE={frame}")
    assert "one coordinate system" in read_dataset("LPS.vtk", "RAS.vtk").problems[0]


@pytest.mark.parametrize(("coordinate_system", "card"), [("5", ""), ("", "GRDSET,,5\n"), ("", "INCLUDE 'more.bdf'\n")])
def test_nastran_local_coordinates_are_rejected(coordinate_system, card):
    grids = "".join(f"GRID,{n},{coordinate_system},{x},{y},{z}\n" for n, (x, y, z) in enumerate(POINTS, 1))
    with pytest.raises(UserError, match="basic coordinate system"):
        read_points(write_text(f"BEGIN BULK\n{card}{grids}ENDDATA\n", "femur.bdf"))


def write_legacy_polydata(name, is_binary=False, has_offsets=False, title="surface"):
    def encode_section(header, values, dtype):
        values = np.ravel(values).astype(dtype)
        return f"{header}\n".encode() + (values.tobytes() if is_binary else " ".join(map(str, values)).encode()) + b"\n"

    def encode_cells(keyword, cells):
        if not has_offsets:
            values = [value for cell in cells for value in (len(cell), *cell)]
            return encode_section(f"{keyword} {len(cells)} {len(values)}", values, ">i4")
        offsets = np.cumsum([0, *map(len, cells)])
        header = f"{keyword} {len(offsets)} {offsets[-1]}\nOFFSETS vtktypeint64"
        connectivity = encode_section("CONNECTIVITY vtktypeint64", np.concatenate(cells), ">i8")
        return encode_section(header, offsets, ">i8") + connectivity

    version, encoding = "5.1" if has_offsets else "3.0", "BINARY" if is_binary else "ASCII"
    sections = [
        f"# vtk DataFile Version {version}\n{title}\n{encoding}\nDATASET POLYDATA\n".encode(),
        encode_section("POINTS 6 float", POINTS, ">f4"),
        b"METADATA\nINFORMATION 0\n\n",
        encode_cells("LINES", [[0, 1]]),
        encode_cells("POLYGONS", POLYGONS),
        encode_cells("TRIANGLE_STRIPS", STRIPS),
        encode_section("POINT_DATA 6\nNORMALS Normals float", POINTS, ">f4"),
        encode_section("SCALARS von%20Mises double\nLOOKUP_TABLE default", STRESS, ">f8"),
        encode_section("FIELD FieldData 1\nvtkOriginalPointIds 1 6 vtkIdType", range(6), ">i4"),
    ]
    Path(name).write_bytes(b"".join(sections))
    return Path(name)


def write_vtp(name, encoding, is_compressed, header_type):
    appended = bytearray()

    def encode_array(array_name, values, type_name, component_count=1):
        values = np.ravel(values).astype(type_name.lower())
        start = f'<DataArray type="{type_name}" Name="{array_name}" NumberOfComponents="{component_count}"'
        if encoding == "ascii":
            return f'{start} format="ascii">{" ".join(map(str, values))}</DataArray>'
        payload = values.tobytes()
        blocks = (
            [zlib.compress(payload[n : n + 32]) for n in range(0, len(payload), 32)] if is_compressed else [payload]
        )
        sizes = [len(blocks), 32, len(payload) % 32] if is_compressed else []
        parts = [np.array([*sizes, *map(len, blocks)], header_type.lower()).tobytes(), b"".join(blocks)]
        stored = b"".join(parts if encoding == "raw" else map(base64.b64encode, parts))
        if encoding == "binary":
            return f'{start} format="binary">\n{stored.decode()}\n</DataArray>'
        appended.extend(stored)
        return f'{start} format="appended" offset="{len(appended) - len(stored)}  "/>'

    def encode_cells(tag, cells):
        connectivity = encode_array("connectivity", [index for cell in cells for index in cell], "Int64")
        return f"<{tag}>{connectivity}{encode_array('offsets', np.cumsum([*map(len, cells)]), 'Int64')}</{tag}>"

    compressor = ' compressor="vtkZLibDataCompressor"' if is_compressed else ""
    content = (
        f'<VTKFile type="PolyData" byte_order="LittleEndian" header_type="{header_type}"{compressor}><PolyData>'
        '<Piece NumberOfPoints="6" NumberOfVerts="0" NumberOfStrips="1" NumberOfPolys="3"><PointData Normals="N">'
        f"{encode_array('N', POINTS, 'Float32', 3)}{encode_array('von Mises', STRESS, 'Float64')}</PointData>"
        f"<Points>{encode_array('Points', POINTS, 'Float32', 3)}</Points>{encode_cells('Verts', [])}"
        f"{encode_cells('Strips', STRIPS)}{encode_cells('Polys', POLYGONS)}</Piece></PolyData>"
    ).encode()
    if appended:
        content += f'<AppendedData encoding="{encoding}">\n _'.encode() + appended + b"\n</AppendedData>"
    Path(name).write_bytes(content + b"</VTKFile>\n")
    return Path(name)


def assert_reads_surface(path):
    cartilage = read_cartilage(path)
    np.testing.assert_array_equal(cartilage.points, POINTS)
    assert {name: cells.tolist() for name, cells in cartilage.cells.items()} == {
        "triangle": EXPECTED_TRIANGLES,
        "quad": [[0, 1, 2, 3]],
    }
    for field in (None, "von Mises"):
        np.testing.assert_array_equal(read_stress(path, field, cartilage), STRESS)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(UserError, match="cut short"):
        read_points(path)


@pytest.mark.parametrize("is_binary", [False, True])
@pytest.mark.parametrize("has_offsets", [False, True])
def test_legacy_polydata_gives_points_cells_and_stress(is_binary, has_offsets):
    assert_reads_surface(write_legacy_polydata("surface.vtk", is_binary, has_offsets))


@pytest.mark.parametrize("encoding", ["ascii", "binary", "base64", "raw"])
@pytest.mark.parametrize(("is_compressed", "header_type"), [(False, "UInt32"), (True, "UInt32"), (True, "UInt64")])
def test_vtp_gives_points_cells_and_stress(encoding, is_compressed, header_type):
    assert_reads_surface(write_vtp("surface.vtp", encoding, is_compressed, header_type))


def test_polygons_of_different_sizes_are_triangulated():
    meshio.write_points_cells("surface.vtu", POINTS, [("polygon", [range(5)]), ("polygon", [range(6)])])
    assert read_cartilage(Path("surface.vtu")).cells["triangle"].shape == (7, 3)
