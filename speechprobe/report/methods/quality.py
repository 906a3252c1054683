"""The methods of `evaluate` and of MOS prediction."""

from speechprobe.errors import listed
from speechprobe.report.methods.shared import Record, counted, model_names, speech, splits
from speechprobe.report.prose import Methods, cite, enumerated

_WORKS = {"wer": "whisper", "cer": "whisper"}
_AGREEMENT = (
    "Agreement with listeners is given as mean squared error and as Pearson's, Spearman's and Kendall's correlations, "
    "with 95% bootstrap intervals"
)


def evaluate(methods: Methods, record: Record) -> None:
    systems = [name for name in record["systems"] or () if name != record["natural"]]
    natural = f", beside natural speech ({record['natural']})" if record["natural"] else ""
    methods.say(
        f"We evaluated {counted(len(systems), 'system')} ({listed(map(record.name_of, systems), 12)}){natural}, on "
        f"{counted(record['sentences'] or 0, 'sentence')} and {counted(record['clips'] or 0, 'clip')} in all"
    )
    if record["metrics"]:
        methods.say(
            "Clips were scored with ", *enumerated([name, cite(_WORKS.get(name, name))] for name in record["metrics"])
        )
    if record["label"]:
        methods.say(f"Listeners' ratings ({record['label']}) were correlated with each metric")
    methods.say(f"Means have 95% intervals from resampling each {record['resampled']}")
    if len(systems) > 1:
        methods.say(
            "Systems were compared by paired tests on the sentences that they share, with Holm's correction",
            cite("holm"),
        )
        methods.say(
            "In ranking, a failed clip counted as the worst clip, and ties came from multiple comparison with the best",
            cite("best"),
        )
    if record["models"]:
        methods.say("The energy distance to natural speech was measured in the layers of ", *model_names(record))


def mos_train(methods: Methods, record: Record) -> None:
    speech(methods, record)
    low, high = record["scale"]
    encoders = "fine-tuned " if record["finetuned"] else "frozen "
    methods.say(
        f"A predictor of {record['label']} ({low:g} to {high:g}) was trained on the {encoders}states of ",
        *model_names(record, False),
    )
    if record["saved"]:
        methods.say(f"The final predictor reads {record['saved']}")
    if record["protocol"] == "paper":
        methods.say("Training followed Lan et al.", cite("mos"))
    splits(methods, record)
    methods.say(f"All choices were made on validation data, with {counted(len(record['seeds']), 'seed')}")
    methods.say(_AGREEMENT)


def mos_score(methods: Methods, record: Record) -> None:
    for predictor in record["predictors"]:
        methods.say(
            "A MOS predictor on ", *model_names(Record(predictor), False), " was applied without further training"
        )
    counts = (f"{counted(count, 'clip')} of {name}" for name, count in (record["scored"] or {}).items())
    methods.say(f"Predictions were set against the ratings ({record['label']}) of ", *enumerated(counts))
    methods.say("Clips that a predictor had been trained on were left out")
    methods.say(_AGREEMENT)
