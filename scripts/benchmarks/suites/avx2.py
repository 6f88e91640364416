"""The headline jobs with AVX2 alone.

`make bench-avx2` holds a processor that has AVX-512 to that.
"""

import re
from collections.abc import Iterator

from benchmarks.harness import Case
from benchmarks.suites import commands, context, default, files, local, methods, mixtures, svm, swarm

# A pattern of the cases to take from each suite.
_HEADLINES = {
    default: "",
    commands: "method svm`, untuned, 12 bands",
    files: "^`torchrs predict`, maximum likelihood, 4",
    svm: "100,000 pixels|Indian Pines|fit`, 5,000 x 30,|fit`, 20,000 x (30|200), 5 classes|TunedSVC",
    local: "20,000 pixels, k = 32|KNN.predict|bare matrix product",
    mixtures: "",
    context: "MRF|window 5",
    swarm: "iteration.*Dubai",
    methods: "^`(MaximumLikelihood|NaiveBayes|PNN)` predict, 12 bands",
}


def cases(device: str) -> Iterator[Case]:
    for suite, pattern in _HEADLINES.items():
        for case in suite.cases(device):
            name = f"{case.name}, {case.scene}" if case.scene else case.name
            if re.search(pattern, name):
                case.name = name
                case.scene = ""
                yield case
