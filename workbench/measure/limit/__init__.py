"""How fast could a run be? Its work, held against what the machine can do."""
