"""The entry point. Exit status: 0 done, 2 bad usage or input, 130 interrupted, 1 anything else."""

import atexit
import gc
import logging
import os
import signal
import sys
import threading
from collections.abc import Sequence

import speechprobe
from speechprobe.cli.parser import build_parser
from speechprobe.errors import InputError, SpeechprobeError, is_out_of_memory
from speechprobe.progress import log


def main(arguments: Sequence[str] | None = None) -> int:
    parser = build_parser()
    options = vars(parser.parse_args(arguments))
    if options.pop("version", False):
        print(speechprobe.__version__)
        return 0
    if "command" not in options:
        parser.print_help()
        return 2
    log.setLevel(logging.ERROR if options.pop("quiet", False) else logging.INFO)
    log.addHandler(handler := logging.StreamHandler())
    if threading.current_thread() is threading.main_thread():
        # A scheduler's kill saves what is done, as Ctrl-C does.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Importing PyTorch makes a million lasting objects. Searching them for garbage would slow the start and the exit.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    try:
        from speechprobe.cli.commands import COMMANDS

        COMMANDS[options.pop("command")](options)
    except BrokenPipeError:  # as in `speechprobe list targets | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (SpeechprobeError, OSError) as error:
        print(f"speechprobe: {' '.join(str(error).split())}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        advice = "Try fewer --jobs, a --limit, shorter utterances, or --device cpu."
        print(f"speechprobe: out of memory. {advice}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("speechprobe: stopped. Finished work is cached; the same command continues from there.", file=sys.stderr)
        return 130
    finally:
        log.removeHandler(handler)
    return 0
