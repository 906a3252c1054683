"""The terms that the pages use, in words for a reader who has not seen the manual."""

from collections.abc import Iterable

_TERMS = {
    "probe": "a small model that is trained to read a target from one layer's vectors, and is scored on speech that "
    "it has not heard.",
    "layers": "conv1, conv2... are convolutions, layer0 is the input of the first transformer block, and layerN is "
    "block N's output.",
    "R²": "the share of the target's variance that is predicted. 1 is perfect, 0 is no better than the mean, and "
    "below 0 is worse.",
    "accuracy": "the share of rows whose class is predicted correctly, from 0 to 1.",
    "balanced accuracy": "the mean over the classes of each one's share of correct rows, from 0 to 1. It is used where classes "
    "differ much in size.",
    "macro F1": "the mean over the classes of the harmonic mean of precision and recall, from 0 to 1.",
    "Spearman": "the correlation between the ranks of predicted and true values, from −1 to 1.",
    "loss": "mean squared error, with the target scaled to 0..1 by its training range. Lower is better.",
    "gain over duration": "the score less that of a probe that knows only how long each row lasts.",
    "[low, high]": "a 95% interval: how far the figure could move with other speech like this.",
    "fold": "one division of the data into rows to train on and rows to test on.",
    "validation": "rows that are set aside within a fold's training rows to make choices, so that test rows have no say in "
    "them.",
    "tied": "the data cannot tell these from the best, by a paired test that allows for how many were compared. It "
    "does not mean equal.",
    "score to publish": "the score when each fold chooses its own layer on validation data. Unlike the best layer's own score, "
    "it cannot be a lucky pick.",
    "beats the baselines": "whether the lead over every baseline is larger than chance would give, in a paired test.",
    "mean baseline": "guessing: the training mean, or the commonest class, without hearing the audio.",
    "random baseline": "the same probe on random vectors.",
    "duration baseline": "the same probe on nothing but each row's length in seconds.",
    "log-mel baseline": "the same probe on a plain spectrogram. A layer that does no better has learned nothing that this "
    "target "
    "needs.",
    "mfcc baseline": "the same on MFCCs, the classical features of speech recognition.",
    "phone at that time baseline": "a probe that is told only which phone is being spoken at the offset. Neighbouring phones "
    "predict "
    "each "
    "other this well.",
    "system mean baseline": "each clip is given the mean training rating of its system.",
    "p": "how often chance would give a difference this large, after correction for the number of tests.",
    "weighted sum": "a learned mixture of a model's layers, probed like a single layer.",
    "wins": "the share of 1,000 resamples of the test speakers in which this layer has the highest score.",
    "GFLOP": "billions of multiplications and additions in the model's products, from the input up to this layer, for "
    "one clip of typical length.",
    "ms": "the measured time for the same, on the machine that ran the study.",
    "learning curve": "the score on the same test rows when the probe learns from only some of the training utterances. A "
    "curve that still rises calls for more labels.",
    "lens": "the model's own output layer or decoder, applied unchanged to an earlier layer than the last.",
    "WER": "word error rate: substituted, missing and added words over the words of the text. It can pass 100%.",
    "CER": "the same for characters.",
    "erasure": "the smallest change to a layer's frames after which no linear probe can read the target from the frames "
    "that it was fitted to. On other speakers, some of the target may be left.",
    "rank": "how many directions are removed.",
    "random erasures": "the removal of as many directions, chosen at random. Only harm beyond theirs suggests that the model "
    "uses the target.",
    "edit size": "the mean squared change to a frame, as a share of the layer's variance.",
    "CKA": "how alike two layers' geometries are, from 0 (unrelated) to 1 (the same up to rotation and scale).",
    "PWCCA": "how well one set of vectors can be mapped linearly onto another, from 0 to 1, on held-out rows.",
    "effective rank": "how many directions a layer's vectors spread over. It is at most the layer's width.",
    "intrinsic dimension": "how many numbers it takes to describe a vector's neighbourhood, estimated from its two nearest "
    "neighbours.",
    "PNMI": "the share of the uncertainty about the phone that knowing the unit removes, from 0 to 1. It is too high "
    "where frames are few: compare it with that of shuffled units.",
    "phone purity": "the share of frames that are right if each unit is read as its commonest phone.",
    "cluster purity": "the share of frames that have their phone's commonest unit.",
    "ABX": "the share of trials in which a phone lies nearer to another phone than to a second example of itself. 0 "
    "is perfect and 0.5 is chance. Within: one speaker says all three. Across: another speaker says the one that is judged.",
    "bitrate": "units a second times their entropy, in bits a second. Merged: after runs of one unit are made one.",
    "MSE": "mean squared error, in the ratings' own units squared. Lower is better.",
    "LCC": "Pearson's linear correlation with the ratings, from −1 to 1.",
    "SRCC": "Spearman's rank correlation with the ratings, from −1 to 1.",
    "KTAU": "Kendall's rank correlation with the ratings, from −1 to 1.",
    "by utterance, by system": "scored on single clips, or on each system's mean.",
    "head": "what turns states into a rating: ridge is linear in their means and deviations, and attention is a "
    "small network over frames.",
    "failures": "clips that are missing, silent or unreadable.",
    "energy distance": "how far a system's vectors lie from natural speech's, as two sets. 0 means alike.",
    "slope": "the change of a metric from a clip's start to its end, by a straight line through its chunks.",
}
_METRICS = {
    "dnsmos_ovrl": "predicted overall quality (DNSMOS P.835)",
    "dnsmos_sig": "predicted quality of the speech itself (DNSMOS P.835)",
    "dnsmos_bak": "predicted freedom from background noise (DNSMOS P.835)",
    "dnsmos_p808": "predicted overall quality (DNSMOS P.808)",
    "dnsmos_pro": "a predicted quality rating, by a model of the listening test that it is named after",
    "nisqa": "a predicted rating of transmitted speech, overall or in the dimension that it is named after",
    "distillmos": "a predicted rating of overall quality",
    "audiobox": "predicted production quality",
    "whisqa": "a predicted quality rating, from Whisper's states",
    "utmosv2": "a predicted rating of naturalness",
    "scoreq": "a predicted rating of synthetic speech",
    "natscore": "a predicted preference for its naturalness",
    "speechlmscore": "how surprising the speech is to a language model of units",
    "squim": "an estimate, without a reference, of the measure that it is named after",
    "brouhaha_snr": "the estimated ratio of signal to noise",
    "brouhaha_c50": "the estimated ratio of direct sound to reverberation",
    "resemblyzer": "how like the voice is to the one that it should be",
    "wespeaker": "how like the voice is to the one that it should be",
    "ttsds2": "how like a system's whole output is to natural speech",
    "lufs": "loudness",
    "sibilance": "the power at 4 to 10 kHz over that at 0.3 to 4 kHz",
    "wer": "word error rate: a recogniser's wrong words over the text's words",
    "cer": "character error rate: a recogniser's wrong characters over the text's characters",
    "rtf": "real-time factor: seconds of computing for each second of speech",
}
_DIRECTIONS = {
    "higher": "Higher is better.",
    "lower": "Lower is better.",
    "natural": "Neither more nor less is better, so it has no winner.",
}


def terms(*names: str) -> dict[str, str]:
    return {name: _TERMS[name] for name in names}


def baseline_terms(names: Iterable[str]) -> dict[str, str]:
    return terms(*(term for name in names if (term := f"{name} baseline") in _TERMS))


def metric_meaning(name: str, better: str | None = None) -> str:
    """Of a quality metric's column, with its range."""
    from speechprobe.quality.metrics.catalogue import METRICS

    for metric in METRICS.values():
        for column in metric.columns:
            if column.name == name:
                return f"{_METRICS.get(name) or _METRICS[metric.name]} ({column.range}). {_DIRECTIONS[column.better]}"
    origin = (
        "the rating from one of your own predictors"
        if name.startswith("mos_")
        else "a column of your manifest, in its own units"
    )
    return f"{origin}. {_DIRECTIONS.get(better or '', '')}".strip()
