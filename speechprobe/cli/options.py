"""Every option, once. An option that is not given is left out, so that defaults live in the workflows alone."""

from typing import Any

OPTIONS: dict[str, dict[str, Any]] = {
    "corpus": {"help": "a corpus folder or a manifest"},
    "--model": {"metavar": "M", "required": True, "help": "short name, Hugging Face id or local checkpoint"},
    "--out": {"metavar": "DIR", "required": True, "help": "folder for the results"},
    "--overwrite": {"action": "store_true", "help": "replace the results of another study there"},
    "--label": {
        "metavar": "COLUMN",
        "required": True,
        "help": "what to predict; COLUMN:class reads numbers as classes",
    },
    "--targets": {
        "nargs": "+",
        "action": "extend",
        "metavar": "NAME",
        "help": "targets, families, metrics, columns or tier:NAME (all)",
    },
    "--layers": {
        "nargs": "+",
        "action": "extend",
        "metavar": "NAME",
        "help": "such as layer7, 'conv*' or layer3..layer9",
    },
    "--pooling": {"help": "mean (default), mean+std, word, word+std, phone, phone+std or frame"},
    "--frames": {"type": int, "metavar": "N", "help": "frames drawn from each utterance (about 10,000 in all)"},
    "--spans": {"metavar": "FILE.csv", "help": "your own rows: id, start and end (or time), and labels"},
    "--offsets": {"metavar": "FROM:TO", "help": "also read phones at these milliseconds from their onsets"},
    "--name": {
        "action": "append",
        "dest": "names",
        "metavar": "NAME=SHOWN",
        "help": "what to call a model, target or corpus",
    },
    "--precision": {"choices": ["exact", "fast"], "help": "exact (default): error under 1e-4; fast: under 1e-2"},
    "--probe": {"choices": ["mlp", "ridge", "deep"], "help": "mlp (default); ridge is quick; deep has 4 layers"},
    "--protocol": {"choices": ["default", "paper"], "help": "paper: the paper's optimiser, and a validation set"},
    "--controls": {"nargs": "+", "action": "extend", "metavar": "NAME", "help": "any of untrained, shuffled, mdl"},
    "--seed": {"type": int, "metavar": "N", "help": "for samples, splits and probes (0)"},
    "--seeds": {"type": int, "metavar": "N", "help": "train each probe this many times"},
    "--group": {
        "metavar": "COLUMN",
        "help": "what must not cross splits (speaker); or one-speaker, none, file or phone",
    },
    "--folds": {"metavar": "N|loso", "help": "N folds, or leave one speaker out (by the corpus's size)"},
    "--by": {"action": "append", "metavar": "COLUMN", "help": "also score each subgroup, such as sex"},
    "--test": {"metavar": "CORPUS", "help": "test on this corpus"},
    "--test-limit": {"type": int, "metavar": "N", "help": "sample N utterances of the test corpus"},
    "--holdout": {"type": int, "metavar": "N", "help": "test on N utterances of the same speakers"},
    "--alignments": {"metavar": "DIR", "help": "folder of TextGrids, or 'builtin' to ignore the corpus's own"},
    "--min-confidence": {
        "type": float,
        "metavar": "X",
        "help": "drop built-in alignments that score lower (by speaker)",
    },
    "--lexicon": {"metavar": "FILE", "help": "word-complexity ratings"},
    "--pitch-floor": {"type": float, "metavar": "HZ", "help": "(75)"},
    "--pitch-ceiling": {"type": float, "metavar": "HZ", "help": "(600)"},
    "--formant-ceiling": {"type": float, "metavar": "HZ", "help": "(5500)"},
    "--silence": {"type": float, "metavar": "S", "help": "a longer gap is a silence (0.145)"},
    "--long-silence": {"type": float, "metavar": "S", "help": "a longer gap is a long silence (0.5)"},
    "--limit": {"type": int, "metavar": "N", "help": "a speaker-balanced sample of N utterances"},
    "--speakers": {"metavar": "A,B", "help": "only these speakers"},
    "--language": {"metavar": "CODE", "help": "for utterances that declare none"},
    "--allow-commands": {"action": "store_true", "help": "run the shell commands in Kaldi and Lhotse files"},
    "--cache": {"metavar": "DIR", "help": "(SPEECHPROBE_CACHE, or your user cache folder)"},
    "--jobs": {"type": int, "metavar": "N", "help": "cores to use (all)"},
    "--device": {"help": "cpu, cuda, cuda:1 or mps (the best present)"},
    "--ray": {"metavar": "ADDRESS", "help": "run tasks on this Ray cluster"},
    "--weights": {"metavar": "DIR", "help": "a folder of metrics' weights (SPEECHPROBE_WEIGHTS)"},
    "--shard": {"metavar": "I/N", "help": "only fill the cache, for part I of N"},
    "--quiet": {"action": "store_true", "help": "no progress bars or notes"},
}
READING = "--limit --speakers --language --allow-commands --seed"
RESOURCES = "--cache --jobs --device --ray --quiet"
THRESHOLDS = "--pitch-floor --pitch-ceiling --silence --long-silence"
SPLITTING = "--test --test-limit --holdout --group --folds"
STATES = "--layers --pooling --precision --alignments"
