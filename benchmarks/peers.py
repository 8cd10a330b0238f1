"""Install eole and OpenNMT-py under build/peers, each in its own environment. The benchmarks also do so on demand."""

from harness.results import parser_for
from harness.systems import PEERS


def main() -> None:
    parser_for(__doc__).parse_args()
    for peer in PEERS.values():
        print(f"{peer.package}: {peer.python()}")


if __name__ == "__main__":
    main()
