dist_man_MANS += man/sherd.7
EXTRA_DIST += man/man3
INSTALL_HOOKS += install-call-pages
UNINSTALL_HOOKS += uninstall-call-pages

# A page describes several calls, and each of the others gets a link to it.
calls_of_page = sed -n '/^\.SH NAME/{n;s/ \\-.*//;s/,//g;p;}' "$$page"

install-call-pages:
	$(MKDIR_P) '$(DESTDIR)$(mandir)/man3'
	for page in $(srcdir)/man/man3/*.3; do \
		for call in $$($(calls_of_page)); do \
			ln -sf "$${page##*/}" '$(DESTDIR)$(mandir)'/man3/$$call.3 || exit; \
		done; \
		rm -f '$(DESTDIR)$(mandir)'/man3/"$${page##*/}"; \
		$(INSTALL_DATA) "$$page" '$(DESTDIR)$(mandir)/man3' || exit; \
	done

uninstall-call-pages:
	for page in $(srcdir)/man/man3/*.3; do \
		for call in $$($(calls_of_page)); do rm -f '$(DESTDIR)$(mandir)'/man3/$$call.3; done; \
	done
