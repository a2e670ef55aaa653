"""Scores, from counts that sites can release and a server can add."""

from ecgfed_core.metrics.score_counts import ScoreCounts
from ecgfed_core.metrics.tally import CLASS_SCORES, OVERALL_SCORES, Tally, log_odds, scores_of, threshold_for

__all__ = ["CLASS_SCORES", "OVERALL_SCORES", "ScoreCounts", "Tally", "log_odds", "scores_of", "threshold_for"]
