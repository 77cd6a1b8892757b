"""The overlay's simulator, and its settings."""

from support.daemon import netreeve

from cases.bench import Job


def simulation(side, packets, seed):
    from netreeve.decide.overlay.estimates import Estimates
    from netreeve.lab.overlay.simulator import Simulator, grid

    def work():
        simulator, swapped = Simulator(grid(side), Estimates, seed, 0.05), grid(side, swapped=True)
        for packet in range(packets):
            if packet == packets // 2:
                simulator.network = swapped
            simulator.packet()

    return work


def overlay(bench):
    packets, side = bench.pick(100, 1000), bench.pick(3, 6, 13)
    bench.python("simulate 25 nodes", Job(packets, "packets"), simulation, 5, packets, bench.seed)
    links = (side - 1) * side**2 + side**2 * (side - 1) // 2
    bench.python("simulate 500 packets", Job(links, "links"), simulation, side, 500, bench.seed)

    count, keys = bench.pick(5, 20), bench.folder / "keys"
    netreeve("overlay", "keygen", keys)
    nodes = (f'[[overlay.node]]\nname = "n{n}"\n' + f'prefixes = ["10.{n}.0.0/24"]\n' * (n < 5) for n in range(count))
    links = (
        f'[[overlay.link]]\nnodes = ["n{n}", "n{(n + step) % count}"]\n'
        f'addresses = ["172.{15 + step}.{n}.1", "172.{15 + step}.{n}.2"]\n'
        for n in range(count)
        for step in (1, 2)
    )
    settings = f'[overlay]\nkey_file = "{keys}"\n'
    config = bench.write("netreeve.toml", "".join([settings, *nodes, *links]))
    bench.command("check, overlay", Job(count, "nodes"), "check", "--config", config)
