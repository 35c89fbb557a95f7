import pytest
import torch

from medexp.networks.labels import most_likely


@pytest.mark.parametrize("voters", [1, 3])
def test_the_label_is_that_of_the_highest_mean_probability(voters):
    torch.manual_seed(0)
    votes = torch.randint(4, (voters, 2, 5, 9, 7)).float()  # with many ties, which the first label wins
    assert (most_likely(list(votes)) == votes.softmax(2).sum(0).argmax(1).numpy()).all()
