"""Fit the word-complexity estimate to Maddela and Xu's lexicon, and score it on held-out words.

python -m benchmarks.word_complexity LEXICON.tsv
"""

import sys
from pathlib import Path

import numpy as np
from scipy.stats import pearsonr, spearmanr
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold, cross_val_predict

from speechprobe.features.complexity import HIGHEST, LOWEST, predictors, read_lexicon

if __name__ == "__main__":
    lexicon = {word: rating for word, rating in read_lexicon(Path(sys.argv[1])).items() if word.isalpha()}
    inputs, ratings = np.array([predictors(word) for word in lexicon]), np.array(list(lexicon.values()))
    model = LinearRegression(fit_intercept=False)
    held_out = cross_val_predict(model, inputs, ratings, cv=KFold(5, shuffle=True, random_state=0)).clip(
        LOWEST, HIGHEST
    )
    print(f"{len(lexicon)} words; weights {model.fit(inputs, ratings).coef_.round(4).tolist()}")
    print(f"held out: Pearson {pearsonr(held_out, ratings)[0]:.3f}, Spearman {spearmanr(held_out, ratings)[0]:.3f}")
