"""What a launch costs: counted work, occupancy, and modelled time."""
