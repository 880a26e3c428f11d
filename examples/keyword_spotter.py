# %% [markdown]
# # A keyword spotter
#
# A small causal network listens to a stream for the words "one", "five" and "nine". It learns from
# clips, and it has to know what is not a keyword too. So it gets two more classes: other words,
# and the quiet between words.
#
# The recordings are the Free Spoken Digit Dataset, by Jackson et al. (CC BY-SA 4.0).

# %%
import common
import matplotlib.pyplot as plt
import numpy as np
from scipy.io import wavfile

import wingspan

args = common.arguments()  # In a notebook: common.arguments("path/to/spoken-digits")
rng, rate = np.random.default_rng(0), 8000
keywords = {"1": "one", "5": "five", "9": "nine"}

clips = []
for file in common.spoken_digits(args.folder):
    digit, speaker, take = file.stem.split("_")
    if int(take) < (50 if digit in keywords else 20) // (5 if args.small else 1):
        clips.append((wavfile.read(file)[1] / 2**15, keywords.get(digit, "other"), speaker))
stranger = max(speaker for _, _, speaker in clips)
known = [clip for clip in clips if clip[2] != stranger]


def quiet(seconds):
    """Faint noise, at a level of its own each time."""
    return rng.normal(0, 10 ** rng.uniform(-4.5, -3), round(seconds * rate))


known += [(quiet(rng.uniform(0.1, 1)), "quiet", speaker) for _, _, speaker in known[::5]]
sounds, labels, speakers = zip(*known, strict=True)

# %% [markdown]
# `group` keeps each speaker on one side of the validation split, so the score is for new voices.
# `window` is the milliseconds that a live answer looks back on.

# %%
model = wingspan.fit(
    [(sound, rate) for sound in sounds],
    np.array(labels),
    group=np.array(speakers),
    model="cnn",
    window=300,
    **({"set": {"epochs": 10}, "jobs": 1} if args.small else {"budget": 90}),
)
model.save(path := args.out / "keywords.wing")
kilobytes = path.stat().st_size / 1000
print(f"{model}\nSaved {path}: {kilobytes:.0f} kB. Try it: wingspan stream {path} mic --segments")

# %% [markdown]
# Now the stranger says some words, and the sound arrives 20 ms at a time, as from a microphone.
# A keyword is spotted when its probability rises above a threshold.

# %%
unheard = [clip for clip in clips if clip[2] == stranger]
parts, said = [quiet(0.5)], []
for i in rng.choice(len(unheard), 12, replace=False):
    said.append((sum(map(len, parts)) / rate, unheard[i][1]))
    parts += [unheard[i][0], quiet(1.2)]
talk = np.concatenate(parts)

live, answers = model.stream(), []
for start in range(0, len(talk), rate // 50):
    answers += live.feed(talk[start : start + rate // 50])

threshold, times = 0.6, np.array([answer["time"] for answer in answers])
curves = {word: np.array([a["proba"][word] for a in answers]) for word in keywords.values()}
spotted = set()
for word, curve in curves.items():
    for time in times[1:][(curve[1:] >= threshold) & (curve[:-1] < threshold)]:
        spotted.add((max((start for start, _ in said if start < time), default=0), word))
wanted = {(start, word) for start, word in said if word != "other"}
caught, false_alarms = len(spotted & wanted), len(spotted - wanted)
print(f"Spotted {caught} of {len(wanted)} keywords, with {false_alarms} false alarms.")
print(f"The network ran at {times[-1] / live.busy_seconds:,.0f} times real time.")

# %%
figure, (top, bottom) = plt.subplots(2, sharex=True, figsize=(10, 4.4))
top.plot(np.arange(len(talk)) / rate, talk / np.abs(talk).max(), linewidth=0.4, color="dimgrey")
for start, word in said:
    top.text(start, 1.1, word, color="dimgrey" if word == "other" else "black")
top.set(title="What a new speaker said", ylim=(-1.1, 1.5), yticks=[])
for word, curve in curves.items():
    bottom.plot(times, curve, label=word)
bottom.axhline(threshold, color="dimgrey", linestyle=":", label="threshold")
bottom.set(title="What the stream answered", xlabel="Seconds", ylabel="Probability")
bottom.legend(loc="upper left", bbox_to_anchor=(1, 1))
common.show(figure, args.out / "keyword_spotter.png")
