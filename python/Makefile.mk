# pip installs the package, and make does not.
EXTRA_DIST += \
	python/pyproject.toml \
	python/sherd/__init__.py python/sherd/py.typed \
	python/sherd/net/__init__.py \
	python/sherd/net/export.py \
	python/sherd/net/folder.py \
	python/sherd/net/graph.py \
	python/sherd/net/module.py \
	python/sherd/net/operations.py \
	python/sherd/net/trace.py \
	test/python/test_net.py
