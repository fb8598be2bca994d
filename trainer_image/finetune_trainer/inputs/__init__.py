"""What a run starts from: pins and fetches a model's files, and notices when an input has been replaced.

It may import data, run and stores. Only weight_rows imports torch.
"""
