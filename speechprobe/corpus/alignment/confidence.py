"""How poorly a transcript may fit its audio before it is taken to be wrong."""

import numpy as np
import pandas as pd

# docs/corpora.md gives the shares of right and wrong transcripts that these accept.
LEAST_CONFIDENCE = -28.0
_TIMES_THE_USUAL = 1.6
_FEWEST_CLIPS, _FEWEST_WITHOUT_SPEAKER = 3, 20
_MOST_UNALIGNED = 0.25


def least_confidences(confidence: pd.Series, speakers: pd.Series) -> pd.Series:
    """Each utterance's threshold. ``confidence`` is NaN where the transcript would not align at all.

    A learner's or a child's speech fits the acoustic model poorly whatever they say, so a fixed threshold would thin
    them out. A clip must therefore also fit much worse than its speaker usually does.
    """
    least = pd.Series(LEAST_CONFIDENCE, confidence.index)
    if _many_will_not_align(confidence):
        return least
    for speaker, scores in confidence.groupby(speakers.fillna("")):
        fewest = _FEWEST_CLIPS if speaker else _FEWEST_WITHOUT_SPEAKER
        if scores.count() >= fewest and not _many_will_not_align(scores):
            # A clip of unknown speaker may be the poorest speaker's.
            usual = scores.median() if speaker else scores.quantile(0.05)
            least[scores.index] = np.minimum(LEAST_CONFIDENCE, _TIMES_THE_USUAL * usual)
    return least


def _many_will_not_align(confidence: pd.Series) -> bool:
    """Then the transcripts are wrong, and their usual fit is no measure."""
    return confidence.isna().mean() >= _MOST_UNALIGNED
