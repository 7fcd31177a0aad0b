from warplab.cli import main

main()
