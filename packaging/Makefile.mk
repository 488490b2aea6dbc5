pkgconfig_DATA += packaging/sherd.pc
cmakedir = $(libdir)/cmake/Sherd
cmake_DATA = packaging/SherdConfig.cmake packaging/SherdConfigVersion.cmake

if HAVE_BLAS
pkgconfig_DATA += packaging/sherd-models.pc
fortran_needs = sherd-models
else
fortran_needs = sherd
endif

# Filled in here and not by configure, since the folders are final only now.
templates = $(cmake_DATA) packaging/sherd.pc packaging/sherd-fortran.pc packaging/sherd-models.pc
CLEANFILES += $(templates)
EXTRA_DIST += $(templates:=.in) packaging/libsherd.map packaging/libsherd-models.map packaging/spack

$(templates): Makefile $(templates:=.in)
	$(AM_V_GEN)$(MKDIR_P) packaging && sed -e 's|@''prefix@|$(prefix)|' -e 's|@''libdir@|$(libdir)|' \
		-e 's|@''includedir@|$(includedir)|' -e 's|@''fmoddir@|$(fmoddir)|' -e 's|@''version@|$(PACKAGE_VERSION)|' \
		-e 's|@''engine_libs@|$(engine_libs) $(OPENMP_CFLAGS) $(LIBS)|' -e 's|@''model_libs@|$(BLAS_LIBS) $(CUDNN_LIBS)|' \
		-e 's|@''fortran_needs@|$(fortran_needs)|' $(srcdir)/$@.in >$@

if HAVE_VERSION_SCRIPT
libsherd_la_LDFLAGS += -Wl,--version-script=$(srcdir)/packaging/libsherd.map
EXTRA_libsherd_la_DEPENDENCIES = packaging/libsherd.map
if HAVE_BLAS
libsherd_models_la_LDFLAGS += -Wl,--version-script=$(srcdir)/packaging/libsherd-models.map
EXTRA_libsherd_models_la_DEPENDENCIES = packaging/libsherd-models.map
endif
endif
