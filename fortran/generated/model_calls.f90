! Made from include/ by maint/update.py.
module sherd_fortran_model_calls
    use sherd_fortran_base
    implicit none
    private
    public :: sherd_mlp_free, sherd_mlp_snapshot, sherd_mlp_save, sherd_mlp_load, sherd_mlp_export, &
            sherd_mlp_import, sherd_mlp_stat, sherd_mlp_engine, sherd_mlp_agree, sherd_net_free, &
            sherd_net_stat, sherd_net_engine, sherd_net_agree, sherd_net_step, sherd_net_snapshot, &
            sherd_gpt2_create, sherd_gpt2_free, sherd_gpt2_stat, sherd_gpt2_freeze, sherd_gpt2_attach, &
            sherd_gpt2_init_weights, sherd_gpt2_export
contains
    subroutine sherd_mlp_free(model, ierr)
        type(sherd_mlp), intent(inout) :: model
        integer, intent(out), optional :: ierr
        call report(c_sherd_mlp_free(model%handle), ierr)
        model%handle = c_null_ptr
    end subroutine
    subroutine sherd_mlp_snapshot(model, ierr)
        type(sherd_mlp), intent(in) :: model
        integer, intent(out), optional :: ierr
        call report(c_sherd_mlp_snapshot(model%handle), ierr)
    end subroutine
    subroutine sherd_mlp_save(model, dir, tag, flags, ierr)
        type(sherd_mlp), intent(in) :: model
        character(*), intent(in) :: dir
        character(*), intent(in) :: tag
        integer(c_int), intent(in) :: flags
        integer, intent(out), optional :: ierr
        call report(c_sherd_mlp_save(model%handle, to_c(dir), to_c(tag), flags), ierr)
    end subroutine
    subroutine sherd_mlp_load(model, dir, tag, flags, ierr)
        type(sherd_mlp), intent(in) :: model
        character(*), intent(in) :: dir
        character(*), intent(in) :: tag
        integer(c_int), intent(in) :: flags
        integer, intent(out), optional :: ierr
        call report(c_sherd_mlp_load(model%handle, to_c(dir), to_c(tag), flags), ierr)
    end subroutine
    subroutine sherd_mlp_export(model, dir, type, ierr)
        type(sherd_mlp), intent(in) :: model
        character(*), intent(in) :: dir
        integer(c_int), intent(in) :: type
        integer, intent(out), optional :: ierr
        call report(c_sherd_mlp_export(model%handle, to_c(dir), type), ierr)
    end subroutine
    subroutine sherd_mlp_import(model, dir, ierr)
        type(sherd_mlp), intent(in) :: model
        character(*), intent(in) :: dir
        integer, intent(out), optional :: ierr
        call report(c_sherd_mlp_import(model%handle, to_c(dir)), ierr)
    end subroutine
    subroutine sherd_mlp_stat(model, name, value, ierr)
        type(sherd_mlp), intent(in) :: model
        character(*), intent(in) :: name
        real(c_double), intent(out) :: value
        integer, intent(out), optional :: ierr
        call report(c_sherd_mlp_stat(model%handle, to_c(name), value), ierr)
    end subroutine
    subroutine sherd_mlp_engine(model, engine, ierr)
        type(sherd_mlp), intent(in) :: model
        type(sherd_engine), intent(out) :: engine
        integer, intent(out), optional :: ierr
        call report(c_sherd_mlp_engine(model%handle, engine%handle), ierr)
    end subroutine
    subroutine sherd_mlp_agree(model, status, ierr)
        type(sherd_mlp), intent(in) :: model
        integer(c_int), intent(in) :: status
        integer, intent(out), optional :: ierr
        call report(c_sherd_mlp_agree(model%handle, status), ierr)
    end subroutine
    subroutine sherd_net_free(net, ierr)
        type(sherd_net), intent(inout) :: net
        integer, intent(out), optional :: ierr
        call c_sherd_net_free(net%handle)
        call report(0, ierr)
        net%handle = c_null_ptr
    end subroutine
    subroutine sherd_net_stat(net, name, value, ierr)
        type(sherd_net), intent(in) :: net
        character(*), intent(in) :: name
        real(c_double), intent(out) :: value
        integer, intent(out), optional :: ierr
        call report(c_sherd_net_stat(net%handle, to_c(name), value), ierr)
    end subroutine
    subroutine sherd_net_engine(net, engine, ierr)
        type(sherd_net), intent(in) :: net
        type(sherd_engine), intent(out) :: engine
        integer, intent(out), optional :: ierr
        call report(c_sherd_net_engine(net%handle, engine%handle), ierr)
    end subroutine
    subroutine sherd_net_agree(net, status, ierr)
        type(sherd_net), intent(in) :: net
        integer(c_int), intent(in) :: status
        integer, intent(out), optional :: ierr
        call report(c_sherd_net_agree(net%handle, status), ierr)
    end subroutine
    subroutine sherd_net_step(net, ierr)
        type(sherd_net), intent(in) :: net
        integer, intent(out), optional :: ierr
        call report(c_sherd_net_step(net%handle), ierr)
    end subroutine
    subroutine sherd_net_snapshot(net, ierr)
        type(sherd_net), intent(in) :: net
        integer, intent(out), optional :: ierr
        call report(c_sherd_net_snapshot(net%handle), ierr)
    end subroutine
    subroutine sherd_gpt2_create(source, model, ierr)
        character(*), intent(in) :: source
        type(sherd_gpt2), intent(out) :: model
        integer, intent(out), optional :: ierr
        call report(c_sherd_gpt2_create(to_c(source), model%handle), ierr)
    end subroutine
    subroutine sherd_gpt2_free(model, ierr)
        type(sherd_gpt2), intent(inout) :: model
        integer, intent(out), optional :: ierr
        call c_sherd_gpt2_free(model%handle)
        call report(0, ierr)
        model%handle = c_null_ptr
    end subroutine
    subroutine sherd_gpt2_stat(model, name, value, ierr)
        type(sherd_gpt2), intent(in) :: model
        character(*), intent(in) :: name
        real(c_double), intent(out) :: value
        integer, intent(out), optional :: ierr
        call report(c_sherd_gpt2_stat(model%handle, to_c(name), value), ierr)
    end subroutine
    subroutine sherd_gpt2_freeze(model, pattern, ierr)
        type(sherd_gpt2), intent(in) :: model
        character(*), intent(in) :: pattern
        integer, intent(out), optional :: ierr
        call report(c_sherd_gpt2_freeze(model%handle, to_c(pattern)), ierr)
    end subroutine
    subroutine sherd_gpt2_attach(model, engine, max_samples, length, flags, ierr)
        type(sherd_gpt2), intent(in) :: model
        type(sherd_engine), intent(in) :: engine
        integer(c_int64_t), intent(in) :: max_samples
        integer(c_int64_t), intent(in) :: length
        integer(c_int), intent(in) :: flags
        integer, intent(out), optional :: ierr
        call report(c_sherd_gpt2_attach(model%handle, engine%handle, max_samples, length, flags), ierr)
    end subroutine
    subroutine sherd_gpt2_init_weights(model, seed, ierr)
        type(sherd_gpt2), intent(in) :: model
        integer(c_int64_t), intent(in) :: seed
        integer, intent(out), optional :: ierr
        call report(c_sherd_gpt2_init_weights(model%handle, seed), ierr)
    end subroutine
    subroutine sherd_gpt2_export(model, dir, type, ierr)
        type(sherd_gpt2), intent(in) :: model
        character(*), intent(in) :: dir
        integer(c_int), intent(in) :: type
        integer, intent(out), optional :: ierr
        call report(c_sherd_gpt2_export(model%handle, to_c(dir), type), ierr)
    end subroutine
end module
