MODES = ("load", "cast", "autocast")


def results(run):
    return {f"{each['dtype']} {each['mode']}": each for each in run.json["results"]}


def having(run, status):
    return {name for name, each in results(run).items() if each["status"] == status}


def every_mode(*dtypes):
    return {f"{dtype} {mode}" for dtype in dtypes for mode in MODES}
