"""Lhotse manifests: cuts, or supervisions with their recordings. Each supervision is an utterance."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from speechprobe.corpus.folder import Folder, locate, recipe_bases
from speechprobe.corpus.manifest import as_text, segment
from speechprobe.corpus.records import Utterance
from speechprobe.corpus.sources import Command, Source
from speechprobe.corpus.tables import Row, read_json
from speechprobe.errors import InputError


def read(folder: Folder) -> list[Utterance]:
    for kind in ("supervisions", "cuts", "recordings"):
        manifests = [(path, read_json(path)) for path in folder.named(rf".*{kind}.*\.jsonl?(\.gz)?")]
        utterances = [
            replace(utterance, split=folder.split_of(path))
            for path, rows in manifests
            if is_lhotse(rows)
            for utterance in from_manifest(rows, path, folder.allow_commands)
        ]
        if utterances:
            return utterances
    return []


def is_lhotse(rows: list[Row]) -> bool:
    first = rows[0].cells if rows else {}
    is_supervision = {"recording_id", "start", "duration"} <= first.keys() and "path" not in first
    return is_supervision or "sources" in first or str(first.get("type")).endswith("Cut")


def from_manifest(rows: list[Row], path: Path, allow_commands: bool) -> list[Utterance]:
    recordings = {}
    if "recording_id" in rows[0].cells:
        partner = path.with_name(path.name.replace("supervisions", "recordings"))
        if partner == path or not partner.exists():
            raise InputError(f"{path} holds Lhotse supervisions; their recordings manifest must lie beside it.")
        recordings = {row.cells.get("id"): row.cells for row in read_json(partner)}
    utterances, seen = [], set()
    for place, cells in rows:
        try:
            for recording, span in _spans(cells, recordings, place):
                # A supervision that reaches into several cuts of a recording is listed in each.
                identity = (recording.get("id"), span["id"], round(span["start"], 3), round(span["duration"], 3))
                if "recording" in cells and identity in seen:
                    continue
                seen.add(identity)
                source, channel = _source(recording, span.get("channel"), path, allow_commands, place)
                audio = segment(source, span["start"], span["start"] + span["duration"], place, channel)
                speaker, text, language = (as_text(span.get(key)) for key in ("speaker", "text", "language"))
                extras = {"gender": span.get("gender")} | (span.get("custom") or {})
                labels = {name: cell for name, value in extras.items() if (cell := as_text(value))}
                utterances.append(Utterance(str(span["id"]), audio, speaker, text, None, language, labels=labels))
        except (KeyError, TypeError, IndexError) as error:
            raise InputError(f"{place}: not a complete Lhotse entry ({error} is missing or wrong).") from error
    return utterances


def _spans(cells: dict[str, Any], recordings: dict[Any, Any], place: str) -> Iterator[tuple[dict, dict]]:
    """Each utterance's recording, and its supervision with times counted from the recording's start."""
    if "sources" in cells:
        yield cells, {"id": cells["id"], "start": 0, "duration": cells["duration"]}
    elif "recording_id" in cells:
        yield recordings[cells["recording_id"]], cells
    elif "recording" not in cells:
        raise InputError(f"{place}: a {cells.get('type')} with no recording of its own. Use CutSet.save_audios first.")
    else:
        whole = {"id": cells["id"], "start": 0, "duration": cells["duration"], "channel": cells.get("channel")}
        for span in cells.get("supervisions") or [whole]:
            yield cells["recording"], span | {"start": max(0, cells["start"] + span["start"])}


def _source(recording: dict, channel: Any, path: Path, allow_commands: bool, place: str) -> tuple[Source, int | None]:
    wanted = [channel] if isinstance(channel, int) else channel or []
    sources = [source for source in recording["sources"] if set(wanted) <= set(source["channels"])]
    # Resampling changes neither times nor content. Any other transform means audio that is not on disk.
    transformed = any(transform["name"] != "Resample" for transform in recording.get("transforms") or [])
    if transformed or len(sources) != 1 or sources[0]["type"] not in ("file", "command"):
        raise InputError(f"{place}: the audio is transformed, remote or spread over files. Use save_audios first.")
    written, channels = sources[0]["source"], sources[0]["channels"]
    within = channels.index(wanted[0]) if len(wanted) == 1 and len(channels) > 1 else None
    if sources[0]["type"] == "command":
        return Command.if_allowed(written, Path.cwd(), allow_commands, path), within
    return locate(written, recipe_bases(path.parent)), within
