"""The methods of `run` and `select`."""

from collections import Counter

from speechprobe.report.methods.shared import Record, alignments, counted, model_names, speech, splits
from speechprobe.report.prose import Methods, Piece, cite, enumerated

_METRICS = {
    "r2": "R²",
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "spearman": "Spearman's correlation",
}
_NETWORKS = {"mlp": "one hidden layer of 128 units", "deep": "two hidden layers of 512 and 256 units"}
_CONTROLS: dict[str, list[Piece]] = {
    "untrained": ["the same architecture with random weights"],
    "shuffled": ["vectors shuffled across rows"],
    "mdl": ["the online code's description length", cite("mdl")],
}
_BASELINES = {
    "mean": "the training mean or the commonest class",
    "random": "random vectors",
    "duration": "duration alone",
    "log-mel": "log-mel bands",
    "mfcc": "MFCCs",
}
_MOST_NAMED = 6


def run(methods: Methods, record: Record) -> None:
    _study(methods, record)
    judged = list(dict.fromkeys((record["judged_by"] or {}).values()))
    methods.say("Scores are held-out ", *enumerated(_METRICS[metric] for metric in judged), ", pooled over the folds")
    _inference(methods, record)
    if record["controls"]:
        methods.say("Further controls were ", *enumerated(_CONTROLS[name] for name in record["controls"]))
    if len(record["models"]) > 1:
        methods.say("Models were compared by paired tests on the same resamples, with Holm's correction", cite("holm"))
    if offsets := (record["settings"] or {}).get("offsets"):
        methods.say(
            f"For each layer, a ridge probe also read the same phones from the single frame at each of {len(offsets)} "
            f"offsets from {1000 * offsets[0]:.0f} to {1000 * offsets[-1]:.0f} ms after their onsets, in at most five folds",
            cite("offsets"),
        )


def select(methods: Methods, record: Record) -> None:
    _study(methods, record)
    judged = dict.fromkeys("spearman" if metric == "r2" else metric for metric in (record["judged_by"] or {}).values())
    methods.say("Scores are held-out ", *enumerated(_METRICS[metric] for metric in judged), ", pooled over the folds")
    _inference(methods, record)
    if len(record["targets"]) == 1:
        methods.say("A learned softmax-weighted sum of each model's layers competed with the single layers")
    else:
        methods.say(
            "One layer was chosen for all the labels, by the mean of their validation losses relative to guessing's"
        )
    if (within := record["request"].get("within")) is not None:
        methods.say(
            f"Of those whose validation score was within {within:g} of the best, the one with the fewest operations was taken"
        )
    if record["saved"]:
        methods.say(f"The final predictor reads {record['saved']}")


def score(methods: Methods, record: Record) -> None:
    speech(methods, record)
    alignments(methods, record)
    methods.say(
        f"A saved predictor, which reads {record['predictor']['reads']} of ",
        *model_names(record, False),
        ", was applied without further training",
    )
    methods.say(
        "It was scored against ",
        *enumerated(map(record.name_of, record["targets"])),
        f" on {counted(record['rows'], 'row')}",
    )
    methods.say(f"Intervals are 95%, from 1,000 resamples of the {record['resampled']}s")
    methods.say(
        "The baselines were ",
        *enumerated(_BASELINES[name] for name in record["baselines"]),
        ", cross-validated on the same speech",
    )
    splits(methods, record)


def export(methods: Methods, record: Record) -> None:
    methods.say(
        "A predictor of ",
        *enumerated(record["labels"]),
        " was exported with ",
        *model_names(record, False),
        f", cut after {record['layers'][-1]}",
    )
    for name, error in record["errors"].items():
        lengths = enumerated(f"{seconds:g}" for seconds in record["checked_seconds"])
        methods.say(
            f"The {name} form agreed with the original to a relative error of {error:.1e}, on clips of ", *lengths, " s"
        )


def _study(methods: Methods, record: Record) -> None:
    if record["command"] == "probe":
        methods.say(f"We probed {counted(record['utterances'], 'row')} of vectors from ", *model_names(record))
    else:
        speech(methods, record)
        alignments(methods, record)
        methods.say("States were read from ", *model_names(record))
        methods.say(_pooling(record))
    _targets(methods, record)
    _probes(methods, record)
    splits(methods, record)


def _pooling(record: Record) -> str:
    settings, rows = record["settings"], record["rows"] or 0
    unit, _, deviation = settings["pooling"].partition("+")
    if unit == "frame":
        how = "at the middles of randomly drawn phones" if settings.get("offsets") else "drawn at random"
        sentence = f"The rows were {rows:,} single frames, {how}, at the same times in every model"
    else:
        unit = "labelled span" if settings.get("unit") == "span" else "utterance" if unit == "mean" else unit
        over = "each utterance" if unit == "utterance" else f"each of {counted(rows, unit)}"
        sentence = f"Each layer's frames were averaged over {over}" + (
            ", beside their standard deviation" if deviation else ""
        )
    if settings["precision"] == "fast":
        sentence += "; where the device allowed it, some products ran in 16-bit precision"
    return sentence


def _targets(methods: Methods, record: Record) -> None:
    names, families = record["targets"], Counter((record["families"] or {}).values())
    if len(names) <= _MOST_NAMED:
        methods.say(
            "The target was " if len(names) == 1 else "The targets were ", *enumerated(map(record.name_of, names))
        )
    else:
        methods.say(
            f"There were {len(names)} targets (", *enumerated(f"{n} {family}" for family, n in families.items()), ")"
        )
    if not families.keys().isdisjoint(("acoustic", "fluency", "pronunciation", "text")):
        methods.say("Targets of whole utterances follow Shah et al.", cite("probing"))
    if "acoustic" in families:
        methods.say("Frame statistics follow pyAudioAnalysis", cite("pyaudioanalysis"))
    if record["command"] != "probe" and not families.keys().isdisjoint(("acoustic", "frame")):
        limits = record["settings"]["thresholds"]
        pitch = f", with a pitch range of {limits['pitch_floor']:g} to {limits['pitch_ceiling']:g} Hz"
        formants = (
            f" and a formant ceiling of {limits['formant_ceiling']:g} Hz" if {"f1", "f2", "f3"} & set(names) else ""
        )
        methods.say("Voice measures are Praat's", cite("praat", "parselmouth"), pitch + formants)
    if record["command"] != "probe" and "text" in families:
        methods.say("Transcripts were tagged and parsed with spaCy", cite("spacy"))
    if record["metrics"]:
        methods.say("Quality targets came from ", *enumerated([name, cite(name)] for name in record["metrics"]))


def _probes(methods: Methods, record: Record) -> None:
    kind, is_paper = record["probe"], record["protocol"] == "paper"
    probe: list[Piece]
    if kind == "ridge":
        probe = ["a ridge probe, with its penalty chosen by validation"]
    elif is_paper:
        probe = [
            f"a network with {_NETWORKS[kind]}, stopped early on validation data as in Shah et al.",
            cite("probing"),
        ]
    else:
        probe = [
            f"a network with {_NETWORKS[kind]} beside a ridge shortcut, with its penalty and training time chosen by validation"
        ]
    methods.say("For each layer and target we trained, on standardised inputs, ", *probe)
    if kind != "ridge" and record["seeds"] > 1:
        methods.say(f"Losses are means over {record['seeds']} seeds")


def _inference(methods: Methods, record: Record) -> None:
    methods.say("Layers were chosen on validation rows, never on test rows")
    methods.say(f"Intervals are 95%, from 1,000 resamples of the test {record['resampled'] or 'speaker'}s")
    methods.say("Layers count as tied unless a multiple comparison with the best tells them apart", cite("best"))
    if record["baselines"]:
        methods.say("The baselines were ", *enumerated(_BASELINES[name] for name in record["baselines"]))
