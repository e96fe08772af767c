from duetime._cli.start import start

start()
