from finetune_trainer.process.rank import run_rank

if __name__ == "__main__":
    run_rank("finetune_trainer.evaluation.attempt")
