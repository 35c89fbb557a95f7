"""Which of a study's split settings take effect on a data set, and how a caption describes the split."""

from dataclasses import dataclass

from medexp.config.schema import SplitConfig
from medexp.errors import UserError, some
from medexp.studies.grid import CellProtocol
from medexp.studies.schema import get_override_key

_DRAW_REMEDY = "add the override split.given=false to draw the test set and the folds instead"


@dataclass(frozen=True)
class SplitLayout:
    config: SplitConfig
    folds: list[int]
    """The indices of the folds that have a run. A pooled split has only 0."""
    is_given: bool
    """Whether the data names its own test or validation cases."""
    has_own_validation: bool

    @property
    def ignored_keys(self) -> set[str]:
        """The config keys that have no effect because the data has its own split."""
        if self.has_own_validation:
            return {"split.test_fraction", "split.folds", *(() if self.config.is_pooled else ("split.seed",))}
        return {"split.test_fraction"} if self.is_given else set()

    def select_folds(self, protocol: CellProtocol, budget: str, scores_validation: bool) -> list[int]:
        """Return the indices of the folds to run, or raise `UserError` if the split cannot honour `protocol`.

        `scores_validation` says whether any table of the study has a `val/` metric.
        """
        if self.is_given and "split.test_fraction" in protocol.explicit_keys:
            raise UserError(
                f"split.test_fraction has no effect, because the data has its own split. Remove it, or {_DRAW_REMEDY}."
            )
        if protocol.folds is None:
            if "split.folds" in map(get_override_key, protocol.overrides):
                self._validate_fold_count(scores_validation)
            return self.folds
        selected_folds = [fold for fold in protocol.folds if fold in self.folds]
        missing_folds = [fold for fold in protocol.folds if fold not in self.folds]
        # The smoke budget has fewer folds than the one for which the study was written.
        may_omit = protocol.has_budget_folds or (budget == "smoke" and len(self.folds) > 1)
        if missing_folds and not (selected_folds and may_omit):
            if self.has_own_validation:
                remedy = f"The data has its own validation cases. Give 'folds=[0]', or {_DRAW_REMEDY}."
            elif self.config.is_pooled:
                remedy = "One run of this task pools all folds. Give a count, as in folds=5."
            else:
                remedy = f"Remove them from `folds`, or add the override split.folds={max(missing_folds) + 1}."
            raise UserError(
                f"The split has only fold(s) {some(self.folds, 20)}, and not {some(missing_folds, 20)}. {remedy}"
            )
        return selected_folds

    def _validate_fold_count(self, scores_validation: bool) -> None:
        # With its own test cases, a pooled split uses the folds only for the val/ metrics.
        if self.has_own_validation or (self.is_given and self.config.is_pooled and not scores_validation):
            raise UserError(
                f"The study asks for {self.config.folds} folds, but the data has its own split, which gives one "
                f"model. Give 'folds=[0]' to use that split, or {_DRAW_REMEDY}."
            )
        if not self.config.is_pooled and len(self.folds) < self.config.folds:
            raise UserError(
                f"{self.config.folds} folds need as many subjects outside the test set, and there are "
                f"{len(self.folds)}. Give folds={len(self.folds)} or fewer."
            )

    def describe_split(self, requested_folds: list[int] | None, is_redrawn: bool) -> str:
        """Describe the split. `requested_folds=None` means all, and `is_redrawn` that `split.seed` follows `seed`."""
        config, fold_count = self.config, len(self.folds)
        if self.has_own_validation:
            return f"by {config.unit}, the data's own split, 1 fold (no cross-validation)"
        share = f"{100 * config.test_fraction:.3g}%" + (" of subjects" if config.test_by_subject else "")
        test = "the data's own split" if self.is_given else f"{share} for testing"
        run_count = len(set(requested_folds or self.folds) & set(self.folds))
        folds = f"{run_count} of {fold_count} folds" if run_count < fold_count else f"{fold_count} folds"
        if config.is_pooled and (self.is_given or config.test_fraction):
            folds = "one model of all other cases"
        elif config.is_pooled:
            test, folds = "every case tested once", f"pooled over {config.folds} folds"
        if is_redrawn:
            folds += ", the same test cases for each seed" if self.is_given else ", drawn anew for each seed"
        return f"by {config.unit}, {test}, {folds}"
