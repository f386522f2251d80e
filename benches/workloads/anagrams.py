"""Groups the words of a text by their letters."""

import sys
from collections import Counter, defaultdict
from pathlib import Path

groups: defaultdict[str, Counter[str]] = defaultdict(Counter)
for word in Path(sys.argv[1]).read_text().split():
    groups["".join(sorted(word))][word] += 1
for letters in sorted(groups, key=lambda key: (-len(groups[key]), key))[:5]:
    print(letters, groups[letters].most_common(3))
