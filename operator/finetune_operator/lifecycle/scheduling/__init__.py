"""Where pods run, why they wait, and how many a job asks for. It imports no other subfolder of `lifecycle`."""
