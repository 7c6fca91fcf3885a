easgd_program(custom-worker SOURCES custom_worker.cpp USES easgd::worker)
