import pytest

from boxscout_models.store import SHIPPED, StoredModel

torch = pytest.importorskip("torch")

from boxscout_models.networks.edges.export import load_edge_network
from boxscout_models.networks.refiner.export import load_weights
from boxscout_models.networks.refiner.losses import compute_example_loss
from boxscout_models.networks.refiner.network import RefinerNetwork
from boxscout_models.networks.refiner.objective import Batch, compute_losses
from boxscout_models.networks.refiner.targets import NO_CLASS, Targets, match_boxes, match_cells

OBJECTS = [[10, 10, 50, 50], [60, 20, 100, 60], [20, 55, 60, 95]]


@pytest.fixture(scope="module")
def network():
    network = RefinerNetwork(pretrained=False)
    load_weights(network, StoredModel.open(SHIPPED / "fast"))
    network.add_edge_head()
    network.add_embedding_head()
    network.add_prototypes(2)
    return network.eval()


@pytest.fixture
def get_losses(network, photo, monkeypatch):
    """From targets to the losses of one fixed view, in float32."""
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)
    edge_teacher = load_edge_network(StoredModel.open(SHIPPED / "network"))
    pixels, boxes = torch.tensor(photo[None, :96, :128]), torch.tensor([OBJECTS]) + 1.0

    @torch.no_grad()
    def get_losses(targets):
        torch.manual_seed(0)
        return compute_losses(network, Batch(pixels, targets, boxes, None), edge_teacher)

    return get_losses


def make_targets(boxes, classes, weight=1.0, padding=0, is_exhaustive=True):
    """One view, padded as ``collate_views`` pads it."""
    return Targets(
        torch.tensor([boxes + [[0, 0, 16, 16]] * padding]).float(),
        torch.tensor([[weight] * len(boxes) + [0.0] * padding]),
        torch.tensor([classes + [NO_CLASS] * padding]),
        torch.full((1, 1 + padding, 4), -100.0),
        torch.tensor([[is_exhaustive]]),
    )


def test_padding_changes_no_loss(get_losses):
    plain, padded = (get_losses(make_targets(OBJECTS, [0, 0, 1], padding=x)) for x in (0, 20))
    assert all(loss > 0 for loss in plain.values())
    torch.testing.assert_close(padded, plain, atol=1e-5, rtol=1e-4)


def test_an_empty_view_trains_only_objectness_and_edges(get_losses):
    losses = get_losses(make_targets([], [], padding=1))
    expected = {"cell objectness", "cell any object", "objectness", "any object", "edges"}
    assert {name for name, loss in losses.items() if loss != 0} == expected
    assert all(loss.isfinite() for loss in losses.values())


def test_without_exhaustive_labels_a_teachers_box_is_not_background(get_losses):
    exhaustive, partial = (
        get_losses(make_targets(OBJECTS, [NO_CLASS] * 3, 0.5, is_exhaustive=x))
        for x in (True, False)
    )
    assert partial["cell objectness"] < exhaustive["cell objectness"]
    changed = {name for name in partial if partial[name] != exhaustive[name]}
    assert changed == {"cell objectness", "objectness"}


def test_the_losses_are_similar_in_bfloat16(get_losses, monkeypatch):
    targets = make_targets(OBJECTS, [0, 0, 1])
    exact = get_losses(targets)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True})
    approximate = get_losses(targets)
    assert approximate != exact
    torch.testing.assert_close(approximate, exact, atol=0.1, rtol=0.2)


@pytest.mark.parametrize(
    "box",
    [[101, 61, 106, 66], [30, 40, 90, 120], [0, 0, 288, 192], [5, 58, 280, 63], [98, 2, 103, 190]],
)
@torch.no_grad()
def test_an_object_of_any_size_or_shape_gets_cells_inside_it(network, photo, box):
    cells = network.pyramid(*network.trunk(torch.tensor(photo[None, :192, :288]))).cells
    matches = match_cells(cells, make_targets([box], [0]), 288, 192)
    centres, box = cells.centres[matches.is_matched[0]], torch.tensor(box)
    assert 1 <= (matches.scores > 0).sum() <= 10
    assert ((centres > box[:2]) & (centres < box[2:])).all()


def test_the_example_loss_is_low_only_if_embeddings_follow_the_classes():
    def get_loss(classes, directions):
        targets, embeddings = make_targets(OBJECTS, classes), torch.eye(2)[directions][None]
        matches = match_boxes(targets.boxes, targets)
        return compute_example_loss(embeddings, embeddings, targets.boxes, matches, targets)

    assert get_loss([0, 0, 1], [0, 0, 1]) < 0.01
    assert get_loss([0, 0, 1], [0, 1, 1]) > 1
    assert get_loss([0, 0, 1], [0, 0, 0]) > 1
    assert get_loss([NO_CLASS] * 3, [0, 1, 1]) == 0
