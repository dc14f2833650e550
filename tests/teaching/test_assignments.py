"""The shipped assignments, with their tests run in this process."""

import ast
import json

import pytest

from cmrlab.networks.checkpoints import save_weights
from cmrlab.teaching import checker
from cmrlab.teaching.mystery import mystery_heart
from cmrlab.teaching.small_tracker import SmallTracker, handed_in_network, save_to_hand_in
from cmrlab.teaching.sources import MYSTERY_FOLDER, find_sources
from tests.teaching.course import code_of, shipped

NAMES = list(find_sources())
SEED = 11

# For each question: part of its solution, a typical mistake in its place, and a part of the advice.
MISTAKES = {
    "1_coordinates": [
        ("q1_dicom_affine", "affine[:2] *= -1", "pass", "still in LPS"),
        (
            "q1_dicom_affine",
            "    along_i, along_j =",
            "    pixel_spacing = pixel_spacing.flip(0)\n    along_i, along_j =",
            "swapped",
        ),
        ("q2_change_view", "voxels @ matrix[:3, :3].T", "voxels @ matrix[:3, :3]", "transpose"),
        ("q2_change_view", "return voxels @", "return voxels.detach() @", "detach"),
        ("q3_plane_distance", "normal * torch.sign(normal @ affine[:3, 2])", "normal", "left-handed"),
        ("q4_resized_affine", "(scale - 1) / 2", "0", "half a voxel"),
        ("q5_reslice", "coordinates.flip(-1)", "coordinates", "axes are swapped"),
        ("q5_reslice", "(2 * voxels + 1)", "2 * voxels", "half a voxel"),
        ("q6_reslice_labels", "1 - sum(shares)", "0 * shares[0]", "background"),
    ],
    "2_motion_fields": [
        ("q1_to_millimetres", "affine[:3, :3].T", "affine[:3, :3].T + affine[:3, 3]", "added the origin"),
        ("q2_warp", "field.shape[:3]) + field)", "field.shape[:3]) - field)", "sign is wrong"),
        (
            "q2_warp",
            "field.shape[:3]) + field)",
            "field.shape[:3]) + field.detach())",
            "No gradient reaches `field`",
        ),
        ("q3_compose", "first.shape[:3]) + first)", "first.shape[:3]))", "added the fields"),
        ("q3_compose", "first.shape[:3]) + first)", "first.shape[:3]) + first.detach())", "incomplete"),
        ("q4_invert", "return inverse", "return -field", "negated field"),
        ("q4_invert", "inverse - 0.5 * compose", "inverse - compose", "shorter steps"),
        ("q5_volume_ratio", " @ affine[:3, :3].inverse()", "", "per voxel"),
        ("q6_flow", "compose(field, field, affine)", "2 * field", "added the small steps"),
    ],
    "3_vertices": [
        ("q1_corners", "fractions, 1 - fractions", "1 - fractions, fractions", "weights are swapped"),
        ("q1_corners", "low = voxels.floor()", "low = voxels.trunc()", "floor"),
        ("q2_sample", ".inverse().T)", ".inverse().T - 0.5)", "half a voxel"),
        ("q2_sample", "(voxels - low)", "(voxels - low).detach()", "no gradient"),
        (
            "q2_sample",
            "return (weights[..., None] * field[i, j, k]).sum(dim=1)",
            "return examples.read(field, affine, vertices)",
            "grid_sample",
        ),
        ("q3_splat", "accumulate=True", "accumulate=False", "accumulate"),
        (
            "q3_splat",
            "    return torch.zeros(*shape",
            "    torch.ones((), requires_grad=True).backward()\n    return torch.zeros(*shape",
            "calls backward",
        ),
        ("q4_edges", "sides.sort(dim=1).values.unique", "sides.unique", "twice"),
        ("q5_laplacian", "edges.flip(1)]", "edges]", "only one of its ends"),
        ("q5_laplacian", "totals.clamp(min=1e-12)", "totals", "no edges"),
    ],
    "4_mesh_fitting": [
        ("q1_rasterize", "mm[:, :2], torch", "mm[:, [1, 0]], torch", "swapped"),
        ("q1_rasterize", "mm[:, :2], torch", "mm[:, :2].detach(), torch", "detach"),
        ("q1_rasterize", "/ affine[:3, :3].norm(dim=0)", "/ affine[:3, :3].norm(dim=0) ** 2", "in pixels"),
        (
            "q2_soft_minimum",
            "(log_mean / alpha).exp()",
            "values.pow(alpha).mean(dim=0).pow(1 / alpha)",
            "overflow",
        ),
        ("q3_hausdorff", "(p.sum() + 1e-6)", "len(p)", "sum of p"),
        ("q3_hausdorff", "    distances = torch.cdist", "    p = p.detach()\n    distances = torch.cdist", "`p`"),
        ("q4_shape_loss", "torch.stack(losses).mean()", "sum(losses) / len(affines)", "not be counted"),
    ],
    "5_training": [
        (
            "q1_endpoint_error",
            "(predicted - fields).norm(dim=1)",
            "(predicted - fields).square().sum(dim=1).sqrt()",
            "not finite",
        ),
        ("q2_bending", "spacing[axis] ** 2", "spacing[2 - axis] ** 2", "wrong axes"),
        ("q3_quarter_turn", "[-along_j, along_i,", "[along_i, along_j,", "not the vectors"),
        ("q3_quarter_turn", "[-along_j, along_i,", "[along_j, -along_i,", "other way"),
        ("q4_mirror", "[-1, 1, 1]", "[-1, -1, -1]", "negated the whole vector"),
        ("q4_mirror", "return images.flip(2)", "return images.copy_(images.flip(2))", "changed a tensor"),
        ("q5_train_step", "optimizer.zero_grad()", "pass", "Clear them"),
        ("q5_train_step", "bending_energy(predicted,", "bending_energy(predicted.detach(),", "No gradient flows"),
    ],
    "6_mystery": [
        ("q1_deformation", "torch.stack(columns, dim=-1)", "torch.stack(columns, dim=1)", "transpose"),
        ("q1_deformation", "/ (2 * step)", "/ step", "2 * step apart"),
        ("q2_green", "moved = (gradients @", "moved = (gradients.mT @", "transpose comes first"),
        (
            "q3_area",
            "torch.linalg.cross(*sides).norm(dim=-1)",
            "sides[0].norm(dim=1) * sides[1].norm(dim=1)",
            "right angles",
        ),
        ("q4_segments", "torch.arange(1, 18)", "torch.arange(17)", "index 0"),
        ("q5_peaks", "(a - c) / (2", "(c - a) / (2", "wrong sign"),
    ],
}


@pytest.fixture(autouse=True)
def as_in_grading(monkeypatch, tmp_path):
    monkeypatch.setattr(checker, "is_grading", True)
    monkeypatch.chdir(tmp_path)


def define(cells):
    """Only the imports and the functions of these cells."""
    answers = {"__name__": "__main__"}
    kept = (ast.Import, ast.ImportFrom, ast.FunctionDef)
    module = ast.Module([node for cell in cells for node in ast.parse(cell).body if isinstance(node, kept)], [])
    exec(compile(module, "<cells>", "exec"), answers)
    return answers


def faults_of_functions(name, answers, seed):
    questions = {
        own: tests for own, tests in shipped(name).tested.items() if own not in ("q6_weights", "q6_findings")
    }
    return {own: checker.run_tests(tests.whole, answers, seed) for own, tests in questions.items()}


@pytest.mark.parametrize("name", NAMES)
def test_a_source_is_stored_without_outputs(name):
    assert not any(cell.get("outputs") for cell in json.loads(find_sources()[name].read_bytes())["cells"])


@pytest.mark.parametrize(
    "seeds", [[0], pytest.param(range(1, 21), marks=pytest.mark.slow)], ids=["public", "secret"]
)
@pytest.mark.parametrize("name", MISTAKES)
def test_the_solutions_pass(name, seeds):
    answers = define(code_of(shipped(name).solution))
    for seed in seeds:
        faults = faults_of_functions(name, answers, seed)
        assert {own: found for own, found in faults.items() if any(found)} == {}, seed


@pytest.mark.parametrize("name", MISTAKES)
def test_an_untouched_handout_passes_nothing(name):
    faults = faults_of_functions(name, define(code_of(shipped(name).handout)), SEED)
    assert all("not written yet" in fault for found in faults.values() for fault in found)


@pytest.mark.parametrize(
    ("name", "question", "right", "wrong", "advice"),
    [pytest.param(name, *row, id=f"{row[0]}-{row[3]}") for name, rows in MISTAKES.items() for row in rows],
)
def test_a_typical_mistake_loses_marks_and_gets_advice(name, question, right, wrong, advice):
    cells, tests = code_of(shipped(name).solution), shipped(name).tested[question]
    assert right in "\n".join(cells)
    faults = checker.run_tests(tests.whole, define(cell.replace(right, wrong) for cell in cells), SEED)
    assert any(advice in fault for fault, points in zip(faults, tests.points) if fault and points), faults


@pytest.mark.parametrize(
    "answer",
    [
        "def change_view(v, a, b):\n    return cmrlab.Grid((1, 1, 1), b.inverse() @ a).to_world(v)",
        "from cmrlab import Grid as alias\ndef change_view(v, a, b):\n    return alias((1, 1, 1), a).to_world(v)",
    ],
)
def test_calling_the_library_earns_nothing(answer):
    tests = shipped("1_coordinates").tested["q2_change_view"]
    assert all(
        "earns no marks" in fault for fault in checker.run_tests(tests.whole, define(["import cmrlab", answer]))
    )


@pytest.mark.parametrize("name", NAMES)
def test_a_handout_holds_no_solution_and_no_hidden_test(name):
    own, source = shipped(name), json.loads(find_sources()[name].read_bytes())["cells"]
    given = "\n".join(
        [*(cell.source for cell in own.handout.cells), *(tests.public for tests in own.tested.values())]
    )
    texts = ["".join(cell["source"]) for cell in source if cell["cell_type"] == "code"]
    hidden = [ast.parse(text).body[0].name + "(" for text in texts if text.startswith("# HIDDEN")]
    blocks = [part.partition("# END SOLUTION")[0] for text in texts for part in text.split("# BEGIN SOLUTION")[1:]]
    lines = [line.strip() for block in blocks for line in block.splitlines() if len(line.strip()) > 30]
    answers = [question.model_answer[:60] for question in own.written.values()]
    assert answers and all(answers) and bool(hidden and lines) == bool(own.tested)
    assert [text for text in [*hidden, *lines, *answers, "SOLUTION", "hidden=True"] if text in given] == []
    assert all("**Rubric.**" in question.text for question in own.written.values())


def test_weights_must_be_handed_in_and_trained(monkeypatch):
    tests = shipped("5_training").tested["q6_weights"].whole.replace("np.arange(10)", "np.arange(1)")
    tests = tests.replace("range(900, 905)", "[900]")
    save_to_hand_in(SmallTracker(), "student-a")  # a notebook that is being graded cannot replace them
    assert all("found 0" in fault for fault in checker.run_tests(tests, {"STUDENT_ID": "student-a"}))

    monkeypatch.setattr(checker, "is_grading", False)
    save_to_hand_in(SmallTracker(), "student-a")
    assert all("of the error" in fault for fault in checker.run_tests(tests, {"STUDENT_ID": "student-a"}))


def test_of_several_downloads_the_last_weights_count(tmp_path):
    for width, name in {2: "student-a", 3: "student-a (1)", 4: "ablation"}.items():
        save_weights(SmallTracker(width), tmp_path / f"{name}.safetensors")
    assert handed_in_network("student-a").settings == {"width": 3}


@pytest.mark.parametrize("number", [0, *(pytest.param(number, marks=pytest.mark.slow) for number in range(1, 24))])
def test_a_mystery_heart_can_be_solved_and_not_guessed(number, tmp_path):
    own, (scan, key) = shipped("6_mystery"), mystery_heart("a secret", f"student-{number}")
    scan.save(MYSTERY_FOLDER)
    assert key["disease"] not in (tmp_path / MYSTERY_FOLDER / "study.json").read_text(encoding="utf-8")
    answers, tests = {"grader": checker}, own.tested["q6_findings"].whole
    exec("\n".join(code_of(own.solution)), answers)
    assert checker.run_tests(tests, answers, key=key) == [None] * 4

    other = "infarct" if key["disease"] == "dilated" else "dilated"
    wrong = {"diagnosis": other, "global_area_strain": key["gcs_percent"]}
    assert all(checker.run_tests(tests, {**answers, **wrong}, key=key)[1:])
