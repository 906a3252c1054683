"""The methods of the commands that train no probes."""

from speechprobe.report.methods.shared import Record, alignments, counted, length_of, model_names, speech, splits
from speechprobe.report.prose import Methods, cite, enumerated

_ABX_ITEMS = {
    "triphone": "triphones that differ in their middle phone",
    "phone": "single phones in the same context",
    "any": "single phones in any context",
}


def compare(methods: Methods, record: Record) -> None:
    speech(methods, record)
    alignments(methods, record)
    unit = record["settings"]["pooling"].partition("+")[0].replace("mean", "utterance")
    methods.say(
        "We compared the layers of ",
        *model_names(record),
        f" on {counted(record['rows'] or record['utterances'], unit)}",
    )
    methods.say("Linear CKA", cite("cka"), " used the unbiased estimator of HSIC", cite("hsic"))
    methods.say("PWCCA", cite("pwcca"), " was scored on rows that its directions were not fitted to")
    counts = record["measured_on"] or {}
    rows = counted(counts["mel"], "randomly drawn frame") if counts else "the same vectors"
    methods.say(
        "Effective rank", cite("rankme"), " and intrinsic dimension", cite("twonn"), f" were measured on {rows}"
    )
    views = [f"the identity of {counted(counts[kind], kind)}" for kind in ("phone", "word") if kind in counts]
    if counts:
        methods.say(
            "Each layer was also set against ", *enumerated(["80 log-mel bands", *views]), " by PWCCA", cite("pasad")
        )


def units(methods: Methods, record: Record) -> None:
    speech(methods, record)
    alignments(methods, record)
    methods.say(
        "For each layer of ",
        *model_names(record),
        f", k-means with {record['clusters']:,} clusters was fitted to {counted(record['fitted_frames'], 'unscaled frame')}",
        cite("sklearn"),
    )
    splits(methods, record)
    methods.say(
        "PNMI, phone purity and cluster purity",
        cite("hubert"),
        f" were computed every 10 ms over {length_of(record['tested_seconds'])} of speech, with {record['phones']} phone "
        "classes of which one is silence",
    )
    if items := record["abx"]["items"]:
        methods.say(
            "ABX error",
            cite("abx"),
            f" used {items:,} {_ABX_ITEMS[record['abx']['kind']]}, with the conventions of fastabx",
            cite("fastabx"),
        )
    methods.say("Bitrate is units a second times their entropy")
    methods.say("The baselines were units of MFCCs with deltas", cite("librosa"), ", and shuffled units")
    methods.say(
        "The layer was chosen by PNMI on the fitted frames, and ties by multiple comparison with the best", cite("best")
    )


def lens(methods: Methods, record: Record) -> None:
    speech(methods, record)
    heads = dict.fromkeys(model["head"] for model in record["models"])
    methods.say(
        "Each layer of ",
        *model_names(record),
        f" was transcribed greedily by the model's own {' or '.join(heads)}, unchanged",
        cite("decoderlens") if "decoder" in heads else cite(),
    )
    methods.say("Word and character error rates are total errors over total length, after both texts were normalised")
    methods.say(f"Intervals are 95%, from 1,000 resamples of the {record['resampled']}s")


def erase(methods: Methods, record: Record) -> None:
    speech(methods, record)
    alignments(methods, record)
    methods.say(
        f"We erased {record.name_of(record['label'])} from ",
        *enumerated(record["erased"]),
        " of ",
        *model_names(record, False),
        ", one layer at a time, by LEACE",
        cite("leace"),
        f" fitted to {counted(record['fitted_frames'], 'frame')}, and let the forward pass go on",
    )
    splits(methods, record)
    methods.say(
        f"New {record['probe']} probes were cross-validated on {counted(record['probed_frames'], 'frame')} of the tested "
        f"utterances ({record['probe_split']})"
    )
    if record["request"]["wer"]:
        controls = counted(record["request"]["randoms"], "random orthogonal erasure")
        methods.say(
            f"The model's own error rate was set against its mean under {controls} of the same rank",
            cite("amnesic"),
            ", with Holm's correction over the layers",
            cite("holm"),
        )


def align(methods: Methods, record: Record) -> None:
    speech(methods, record)
    alignments(methods, record)
    methods.say("The times are the aligner's own, and were not corrected by hand")


def synthesize(methods: Methods, record: Record) -> None:
    methods.say(
        f"We synthesised {counted(record['utterances'], 'utterance')} of {counted(record['sentences'], 'sentence')} with Piper",
        cite("piper"),
        ", using ",
        *enumerated(record["voices"]),
    )
    if record["request"]["vary"]:
        methods.say("Each utterance had its own random tempo and pitch shift")
