"""Chunks of any length, several inputs, saved state, and streams that move independently."""

import tracemalloc
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from torch import nn
from torch.nn import functional as fn

from wingspan.errors import DataError, OptionError
from wingspan.runtime import open_session
from wingspan.streaming import Pool, Streamer, convert, load
from wingspan.streaming.engine import Engine

AUDIO = torch.randn(3, 2, 200, generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="module")
def module(net):
    """Strided, mirrored, recurrent and upsampled, with a sequence and a pooled output."""

    def forward(m, x):
        x = m.rnn(m.down(x).permute(2, 0, 1))[0].permute(1, 2, 0)
        x = x * torch.arange(x.shape[2]).cos()
        return m.up(x), {"level": x.mean(2)}

    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        down = nn.Conv1d(2, 4, 5, 3, 2, padding_mode="reflect")
        return net(forward, down=down, rnn=nn.GRU(4, 4), up=nn.ConvTranspose1d(4, 1, 4, 2, 1))


@pytest.fixture(scope="module")
def program(module):
    return convert(module, AUDIO[..., :18], contract="stream").program


def joined(results):
    return np.concatenate([y for y, _ in results], 2), np.concatenate(
        [z["level"] for _, z in results]
    )


def test_sequence_is_joined_in_time_and_the_rest_is_stacked(module, program, close):
    streamer = Streamer(program)
    results = [streamer.feed(chunk) for chunk in AUDIO.tensor_split([0, 1, 2, 9, 50, 51, 140], 2)]
    assert [results[0][0].shape, results[0][1]["level"].shape] == [(3, 1, 0), (0, 3, 4)]
    sequence, levels = joined(results)
    close(sequence, module(AUDIO)[0][..., :130])
    stepped = [answer for answer in Streamer(program).steps(AUDIO.movedim(2, 0)) if answer]
    close(levels, np.stack([answer[1]["level"] for answer in stepped]), 1e-5)


def test_chunk_is_computed_together(program, monkeypatch):
    streamer = Streamer(program)
    streamer.feed(AUDIO[..., :30])
    monkeypatch.setattr(Engine, "tick", None)
    assert streamer.feed(AUDIO[..., 30:114])[0].shape == (3, 1, 56)


def test_answers_under_window_are_stacked(close):
    module = nn.Conv1d(2, 3, 3, padding=1)
    found = convert(module, AUDIO[..., :8]).feed(AUDIO[..., :40])
    close(found, torch.stack([module(AUDIO[..., t : t + 8]) for t in range(33)]))


def test_warm_up_keeps_no_answers():
    streamer = convert(nn.Conv1d(1, 8, 1), torch.randn(1, 1, 2000))
    streamer.feed(np.zeros((1, 1, 1), np.float32))
    tracemalloc.start()
    answers = streamer.feed(np.zeros((1, 1, 2000), np.float32))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(answers) == 2
    assert peak < 2**25


@pytest.mark.parametrize(
    "bad",
    [AUDIO[0], AUDIO[:2], AUDIO.clone().index_fill(2, torch.tensor(150), torch.inf), "chunk", 1.0],
    ids=["no batch", "short batch", "infinity", "text", "number"],
)
def test_bad_chunk_changes_nothing(bad, program):
    streamer = Streamer(program)
    streamer.feed(AUDIO[..., :20])
    before = streamer.snapshot()
    with pytest.raises(DataError):
        streamer.feed(bad)
    assert streamer.snapshot() == before


def test_state_is_restored_in_a_loaded_streamer(program, tmp_path):
    streamer = Streamer(program)
    streamer.feed(AUDIO[..., :40])
    streamer.save(tmp_path / "saved")
    other, state = load(tmp_path / "saved"), streamer.snapshot()
    for bad in (state[:-1], state[:-1] + b"x", "state"):
        with pytest.raises(DataError, match="snapshot"):
            other.restore(bad)
    other.restore(state)
    np.testing.assert_equal(other.feed(AUDIO[..., 40:]), streamer.feed(AUDIO[..., 40:]))


def run_exported(path, chunks):
    """The outputs of the graph for chunks, for each of some tuples of inputs."""
    onnx.checker.check_model(path, full_check=True)
    session, results = open_session(path.read_bytes()), []
    names = [item.name for item in session.get_inputs()]
    slots = session.get_inputs()[len(chunks[0]) :]
    state = [np.zeros(s.shape, s.type[7:-1].replace("float", "float32")) for s in slots]
    for chunk in chunks:
        outputs = session.run(
            None, dict(zip(names, [*map(np.asarray, chunk), *state], strict=True))
        )
        results.append(outputs[: -len(state)])
        state = outputs[-len(state) :]
    return results


@pytest.mark.parametrize("together", [True, False])
def test_exported_graph_does_what_feed_does(together, program, tmp_path):
    streamer = Streamer(program if together else replace(program, chunk_graph=b""))
    streamer.export(tmp_path / "chunks.onnx", chunks=True)
    chunks = AUDIO.tensor_split([0, 1, 2, 40, 41, 41, 44, 140], 2)
    results = run_exported(tmp_path / "chunks.onnx", [[chunk] for chunk in chunks])
    for chunk, found in zip(chunks, results, strict=True):
        sequence, rest = streamer.feed(chunk)
        for ours, theirs in zip(found, [sequence, rest["level"]], strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-5, strict=True)


def test_constant_input_is_kept(net, close):
    module = net(lambda m, x, speaker: m.conv(x * speaker[..., None]), conv=nn.Conv1d(2, 3, 3))
    speaker = torch.randn(3, 2)
    streamer = convert(module, (AUDIO[..., :9], speaker), time_axis=(2, None), contract="stream")
    close(streamer.feed(AUDIO), module(AUDIO, speaker))
    with pytest.raises(DataError, match="constant"):
        streamer.feed((AUDIO, speaker))


def test_keyword_inputs_of_different_rates_and_types(net, close, tmp_path):
    def forward(m, *, gain, audio, notes):
        return gain * (m.conv(fn.pad(audio, (2, 0))) + m.table(notes).mT)

    module = net(forward, conv=nn.Conv1d(2, 3, 6, 4), table=nn.Embedding(5, 3))
    notes = torch.randint(5, (3, 50))
    example = {"gain": 2.0, "audio": AUDIO[..., :24], "notes": notes[:, :6]}
    streamer = convert(module, example, {"audio": 2, "notes": 1}, "stream")
    expected = module(gain=2.0, audio=AUDIO, notes=notes)
    close(streamer.step((AUDIO[..., :4], notes[:, 0])), expected[..., 0])
    close(streamer.feed({"notes": notes[:, 1:], "audio": AUDIO[..., 4:]}), expected[..., 1:])
    for bad in [(AUDIO, notes[:, 1:]), (AUDIO[..., 1:], notes), (AUDIO, notes + 5), AUDIO, {}]:
        with pytest.raises(DataError):
            streamer.feed(bad)
    streamer.export(tmp_path / "chunks.onnx", chunks=True)
    close(run_exported(tmp_path / "chunks.onnx", [[AUDIO, notes]])[0][0], expected)
    for axes in [
        (2, 1),
        {"audio": 2},
        {"audio": 2, "notes": 1, "gain": 0},
        {"audio": 1, "notes": 0},
    ]:
        with pytest.raises(OptionError, match="time_axis"):
            convert(module, example, axes)


def alone(program, audio):
    """What one stream gives in a batch that starts and moves together."""
    sequence, rest = Streamer(program).feed(audio.expand(3, -1, -1))
    return sequence[:1], rest["level"][:, :1]


def test_streams_join_leave_and_move_at_their_own_pace(program, close):
    random, pool = np.random.default_rng(0), Pool(program)
    live, finished = {}, 0
    for _ in range(150):
        if len(live) < 3 and random.random() < 0.3:
            live[pool.join()] = torch.empty(1, 2, 0), []
        sizes = {
            place: random.choice([0, 1, 2, 3, 7, 40]) for place in live if random.random() < 0.7
        }
        chunks = {place: torch.randn(1, 2, size) for place, size in sizes.items()}
        for place, result in pool.feed(chunks).items():
            audio, results = live[place]
            live[place] = audio, results = torch.cat([audio, chunks[place]], 2), [*results, result]
            if audio.shape[2] > 90:
                close(joined(results), alone(program, audio), 1e-5)
                pool.leave(place)
                del live[place]
                finished += 1
    assert finished > 10
    assert pool.streams == sorted(live)


def test_bad_chunk_refuses_only_its_own_stream(program, close):
    pool, audio = Pool(program), AUDIO[:1]
    first, second = pool.join(), pool.join()
    results = pool.feed({first: audio[..., :50] * torch.nan, second: audio})
    assert isinstance(results[first], DataError)
    close(joined([results[second]]), alone(program, audio), 1e-5)
    close(joined([pool.feed({first: audio})[first]]), alone(program, audio), 1e-5)


def test_failure_within_the_model_refuses_only_its_own_stream(net, close):
    module = net(lambda m, x: m.table(x.long()).cumsum(1), table=nn.Embedding(4, 2))
    pool = Pool(convert(module, torch.rand(2, 5) * 4, 1, "stream").program)
    good, bad = torch.tensor([[1.0, 2, 3]]), torch.tensor([[1.0, 2, 9]])
    results = pool.feed({pool.join(): good, pool.join(): bad})
    assert isinstance(results[1], DataError)
    close([results[0], pool.feed({1: good})[1]], [module(good)] * 2)


def test_stream_moves_to_another_pool(program, close):
    old, new, audio = Pool(program), Pool(program), AUDIO[:1]
    place = old.join()
    before = old.feed({place: audio[..., :31]})[place]
    moved = new.join(old.snapshot(place), place=2)
    close(joined([before, new.feed({moved: audio[..., 31:]})[moved]]), alone(program, audio), 1e-5)
    for misuse in (lambda: new.join(place=2), lambda: new.leave(0), lambda: new.feed({1: audio})):
        with pytest.raises(OptionError):
            misuse()
    with pytest.raises(DataError):
        new.join(Streamer(program).snapshot())
    assert new.streams == [2]
