from easgd._programs import easgd

easgd()
