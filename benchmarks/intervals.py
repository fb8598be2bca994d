"""How often a 95% interval covers the true score of simulated rows, and how often the paired test is fooled."""

from tests.support.simulated_scores import coverage, false_wins, loss, macro_f1, min_recall, share_right

TRIALS = 2000
SETS = [(30, 1), (100, 1), (30, 5), (100, 5), (300, 8)]  # the groups, and the most rows in one


def main() -> None:
    print("| Groups | Rows in a group | Share right | evalLoss | macroF1 | minRecall | False wins of betterThan |")
    print("|---|---|---|---|---|---|---|")
    for groups, most in SETS:
        shares = [coverage(kind, groups, most, TRIALS) for kind in (share_right, loss, macro_f1, min_recall)]
        cells = " | ".join(f"{each:.1%}" for each in (*shares, false_wins(groups, most, TRIALS)))
        print(f"| {groups} | {f'1 to {most}' if most > 1 else 1} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
