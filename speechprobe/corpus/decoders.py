"""Opening a recording. libsndfile reads uncompressed audio and FLAC, where it seeks exactly. FFmpeg decodes the rest."""

import functools
import io
import itertools
import os
import re
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
import soundfile

from speechprobe.corpus.sources import Source, stamp
from speechprobe.errors import Unusable, UnusableNow

LONGEST_SECONDS = 4 * 3600
TOO_LONG = f"too long: the limit is {LONGEST_SECONDS // 3600} hours; cut it with start and end"
_CUT_SHORT = "corrupt: the file is cut short"
_PLAIN_CONTAINERS = (b"RIFF", b"RIFX", b"RF64", b"riff", b"FORM", b"fLaC", b"NIST", b".snd", b"dns.", b"caff")
_PLAIN_CODING = re.compile(r"PCM_.*|FLOAT|DOUBLE|ULAW|ALAW")
# Without playlists, which would make FFmpeg open other files and addresses.
_FFMPEG_CONTAINERS = "aac,aiff,amr,ape,asf,au,avi,caf,flac,matroska,mov,mp3,ogg,w64,wav,wv"
_SYSTEM_ERROR = 2  # libsndfile's code
_UNKNOWN_FRAMES = 1 << 62
_KEPT_IN_MEMORY = 64 << 20
_decoding = threading.Lock()


@contextmanager
def opened(source: Source, in_parts: bool = False) -> Iterator[tuple[soundfile.SoundFile, bool]]:
    """The recording, and whether FFmpeg decoded it. ``in_parts`` says that other segments of it will be wanted."""
    with ExitStack() as stack:
        stream: IO[bytes] = source.open("rb") if isinstance(source, Path) else io.BytesIO(source.read_bytes())
        stack.enter_context(stream)
        try:
            file = _open_plain(source, stream)
            is_decoded = file is None
            if file is None and in_parts and isinstance(source, Path):
                with _decoding:
                    folder = _decoded_once(source, stamp(source))
                    file = soundfile.SoundFile(Path(folder.name, "samples"))
            elif file is None:
                samples = stack.enter_context(tempfile.SpooledTemporaryFile(_KEPT_IN_MEMORY))
                _decode(stream, samples, None if in_parts else LONGEST_SECONDS)
                samples.seek(0)
                file = soundfile.SoundFile(samples)
            yield stack.enter_context(file), is_decoded
        except soundfile.LibsndfileError as error:
            if error.code == _SYSTEM_ERROR:
                raise UnusableNow(f"cannot read the file: {error.error_string}") from error
            raise Unusable(f"corrupt, or not audio: {error.error_string}") from error


def _open_plain(source: Source, stream: IO[bytes]) -> soundfile.SoundFile | None:
    """None for what libsndfile cannot be trusted to read to its end."""
    head, size = stream.read(1024), stream.seek(0, io.SEEK_END)
    stream.seek(0)
    if not head:
        raise Unusable("empty: the file has no bytes")
    if head.startswith(b"NIST_1A") and b"shorten" in head:
        raise Unusable("shorten-compressed SPHERE is not supported: convert it with `sph2pipe -f wav`")
    covered = 8 + int.from_bytes(head[4:8], "little")  # little more than the header, if the file was streamed
    if head.startswith(b"RIFF") and covered > len(head) and size > 1.2 * covered + 4096:
        raise Unusable("corrupt: its header covers only part of the file, as when WAV files are joined byte by byte")
    if not head.startswith(_PLAIN_CONTAINERS):
        return None
    try:
        name = os.fsencode(source) if isinstance(source, Path) and os.name == "posix" else source
        file = soundfile.SoundFile(name if isinstance(source, Path) else stream)
    except soundfile.LibsndfileError as error:
        if error.code == _SYSTEM_ERROR:
            raise
        return None
    is_cut_short = _is_cut_short(file, head)
    # A program that streams its output cannot go back to write the length.
    if not is_cut_short and _PLAIN_CODING.fullmatch(file.subtype) and 0 < file.frames < _UNKNOWN_FRAMES:
        return file
    file.close()
    if is_cut_short:
        raise Unusable(_CUT_SHORT)
    return None


def _is_cut_short(file: soundfile.SoundFile, head: bytes) -> bool:
    """Both decoders read what is left of a WAV, AIFF or SPHERE file without complaint."""
    if sizes := re.search(r"^\s*(?:data|SSND) : (\d+) \(should be (\d+)\)", file.extra_info, re.MULTILINE):
        stated, present = int(sizes[1]), int(sizes[2])
        is_placeholder = stated >= 0x7FFF0000 or stated >= max(1e9, 4 * present)
        return present + 8 < stated and not is_placeholder
    count = re.search(rb"^NIST.*sample_count -i (\d+)", head, re.DOTALL)
    return count is not None and int(count[1]) > file.frames * file.channels


@functools.lru_cache(maxsize=4)
def _decoded_once(path: Path, unchanged_since: Any) -> tempfile.TemporaryDirectory[str]:
    """Compressed audio cannot be sought to the sample, and decoding it again for each segment would be quadratic."""
    folder = tempfile.TemporaryDirectory(prefix="speechprobe-")  # removed when it leaves the cache
    with path.open("rb") as stream, Path(folder.name, "samples").open("w+b") as samples:
        _decode(stream, samples, None)
    return folder


def _decode(stream: IO[bytes], target: IO[bytes], longest: float | None) -> None:
    """Write the first audio track to ``target``, uncompressed."""
    import av

    size = stream.seek(0, io.SEEK_END)
    stream.seek(0)
    try:
        with av.open(stream, "r", options={"format_whitelist": _FFMPEG_CONTAINERS}) as media:
            if not media.streams.audio:
                raise Unusable("empty: the file has no audio track")
            track = media.streams.audio[0]
            if track.codec_context is None:
                raise Unusable("the audio's codec is not supported: convert it to PCM WAV or FLAC")
            stated = float(track.duration * track.time_base) if track.duration and track.time_base else 0
            if not stated and len(media.streams) == 1:
                stated = (media.duration or 0) / av.time_base
            # Where no length is stated, FFmpeg guesses one from the size and the first bit rate, and may be far off.
            bit_rate = track.codec_context.bit_rate or 0
            is_guess = bit_rate > 0 and stated * bit_rate / 8 < 1.02 * size
            if longest and stated > longest * (4 if is_guess and media.format.name in ("mp3", "aac") else 1):
                raise Unusable(TOO_LONG)
            seconds = _write_frames(_frames(media, track), target, longest)
    except av.FFmpegError as error:
        raise Unusable(f"corrupt, or not audio: {error.strerror}") from error
    if not is_guess and seconds < 0.98 * stated - 0.2:
        raise Unusable(_CUT_SHORT)


def _frames(media: Any, track: Any) -> Iterator[Any]:
    """A tag within or after the audio does not decode, and is passed over. More than a few such packets is damage."""
    import av

    packets = undecodable = 0
    for packet in media.demux(track):
        packets += 1
        try:
            yield from packet.decode()
        except av.InvalidDataError:
            undecodable += 1
    if undecodable > (1 + packets / 50 if media.format.name in ("mp3", "aac") else 0):
        raise Unusable("corrupt: parts of the audio cannot be decoded")


def _write_frames(frames: Iterator[Any], target: IO[bytes], longest: float | None) -> float:
    """Gives the seconds that were written."""
    import av

    first = next(frames, None)
    if first is None:
        raise Unusable("empty: the file holds no samples")
    rate, channels = first.sample_rate, first.layout.nb_channels
    converter = av.AudioResampler("flt", first.layout, rate, frame_size=1 << 16)
    with soundfile.SoundFile(target, "w", rate, channels, "FLOAT", format="W64") as file:
        for frame in itertools.chain([first], frames, [None]):
            if frame is not None and (frame.sample_rate, frame.layout.nb_channels) != (rate, channels):
                raise Unusable("the sample rate or the channels change within the file; convert it to WAV")
            if frame is not None:
                frame.pts = None  # joined files start their clocks again
            for block in converter.resample(frame):
                file.write(np.reshape(block.to_ndarray(), (-1, channels)))
            if longest and file.frames > longest * rate:
                raise Unusable(TOO_LONG)
        return file.frames / rate
